"""Attributes that are made on first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class lazy(Generic[T]):
    """A property that is computed once for each instance.

    `cached_property` will not do: before Python 3.12 it holds one lock for all instances, so hosts
    would connect one by one.
    """

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make

    def __get__(self, instance: object, owner: type) -> T:
        value = self._make(instance)
        vars(instance)[self._make.__name__] = value  # which hides this descriptor from now on
        return value
