"""Why a candidate is tried, and so what the gate holds it to."""

from dataclasses import dataclass
from enum import Enum

from ..store.state import Generation


class Purpose(Enum):
    UPDATE = "update"  # a new build of what serves: it must be as right and as fast
    TUNING = "tuning"  # settings that the host chose: they must be as right
    OWNERS_CHANGE = "owner's change"  # what it costs is the owner's to accept


@dataclass(frozen=True)
class Policy:
    purpose: Purpose
    has_another_model: bool = False

    @staticmethod
    def of(asked_for: Purpose, incumbent: Generation | None, candidate: Generation) -> "Policy":
        """Narrow the caller's purpose to what really differs from the incumbent."""
        if incumbent is None:
            return Policy(Purpose.OWNERS_CHANGE)
        if not differ_in_choices(incumbent, candidate):
            return Policy(Purpose.UPDATE)
        purpose = asked_for
        if asked_for is Purpose.UPDATE:
            # A timer found a model file replaced, or tuned values that no longer suit the machine.
            has_other_files = _models_of(incumbent) != _models_of(candidate)
            purpose = Purpose.OWNERS_CHANGE if has_other_files else Purpose.TUNING
        return Policy(purpose, incumbent.model.identity != candidate.model.identity)

    @property
    def races(self) -> bool:
        """Whether it must be as fast as the incumbent. A search has measured its winner already."""
        return self.purpose is Purpose.UPDATE

    @property
    def is_strict(self) -> bool:
        """Whether it must compute as the incumbent does, keep every feature, and leave no doubt."""
        return self.purpose is not Purpose.OWNERS_CHANGE

    @property
    def may_be_weaker(self) -> bool:
        """Whether it may get wrong what the incumbent gets right, as the owner's new model may."""
        return self.has_another_model and not self.is_strict

    @property
    def may_stop_improvising(self) -> bool:
        """Whether it may drop tool calls that the template lacks, as upstream has on purpose."""
        return self.purpose is not Purpose.TUNING


def differ_in_choices(one: Generation, other: Generation) -> bool:
    """Whether more sets them apart than a new commit or compiler would."""
    return _choices_of(one) != _choices_of(other)


def _choices_of(generation: Generation) -> object:
    engine = generation.engine
    build = (engine.backend, engine.openblas, engine.compiler, engine.lto, engine.cmake)
    files = (_models_of(generation), bool(generation.repacked))
    return generation.settings, files, generation.build.engine, build


def _models_of(generation: Generation) -> list[str]:
    return [model.identity for model in generation.models]
