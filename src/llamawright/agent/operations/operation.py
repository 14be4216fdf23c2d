"""What every operation is: a dataclass of its arguments, whose type names its result."""

from dataclasses import dataclass, field, fields
from importlib import import_module
from typing import Any, ClassVar, Generic, TypeVar, cast, get_args

from ..store import codec

Result = TypeVar("Result")


class Operation(Generic[Result]):
    module: ClassVar[str]  # in this package
    needs_state: ClassVar[bool] = True  # or else it works where the state has been lost

    @classmethod
    def result_type(cls) -> type[Result]:
        (base,) = vars(cls)["__orig_bases__"]
        (result,) = get_args(base)
        return cast(type[Result], result)

    @classmethod
    def handler(cls, function: str) -> Any:
        """Import the operation's module, and return that function of it."""
        return getattr(import_module(f".{cls.module}", __package__), function)


class Query(Operation[Result]):
    """A question, which `function(host, query)` in its module answers. It takes no lock."""

    function: ClassVar[str]


class Change(Operation[Result]):
    """Work in two halves, each a function of its module that takes the host and the change.

    `pending_NAME` only looks, and lists what would be done. `apply_NAME` does it, as a job under
    the lock.
    """

    name: ClassVar[str]
    is_a_job: ClassVar[bool] = True
    cancels: ClassVar[tuple[str, ...]] = ()  # the subjects of the jobs that it does not wait for

    @property
    def subject(self) -> str:
        """The name by which the lock, and so `status`, knows it."""
        return self.name

    def fingerprint(self) -> str:
        """Return the same for two changes that ask for the same work."""
        compared = [each.name for each in fields(cast(Any, self)) if each.compare]
        return codec.fingerprint(type(self).__name__, [getattr(self, name) for name in compared])


@dataclass(frozen=True)
class Planned:
    """One thing that a change would do."""

    text: str
    stops_server: bool = False  # for longer than a switch, which takes the user's consent


def texts_of(planned: list[Planned]) -> list[str]:
    """Return the changes as people and `--json` get them."""
    return [change.text for change in planned]


def secret() -> Any:
    """Declare a token, which no repr shows and which does not make two requests differ."""
    return field(default=None, repr=False, compare=False)
