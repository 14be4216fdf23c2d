"""Attributes that are made on first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class lazy(Generic[T]):
    """Before Python 3.12, `cached_property` holds one lock for all instances, so hosts would connect one by one."""

    def __init__(self, make: Callable[[Any], T]) -> None:
        self._make = make

    def __get__(self, instance: object, owner: type) -> T:
        value = vars(instance)[self._make.__name__] = self._make(instance)
        return value
