"""What a lever is shown, and what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..engines.ik_llama_cpp import IkLlamaCpp
from ..hardware.facts import Facts
from ..models.shape import Shape
from ..spec import EngineSpec, ModelSource, ServerSpec, Speculation
from ..store.records import Values

RAM_FOR_WEIGHTS = 0.7


@dataclass(frozen=True)
class Drafter:
    """A head that the model's repository has for it."""

    source: ModelSource
    kind: Speculation
    shape: Shape


@dataclass(frozen=True)
class Situation:
    """The best set-up so far, with every default filled in."""

    settings: ServerSpec
    engine: EngineSpec
    facts: Facts
    shape: Shape
    lossy: bool = False
    other_models: tuple[str, ...] = ()
    at_once: int = 1  # requests that arrive together
    corpus: str | None = None  # the file of answers that can be made from the workload
    earlier: tuple[Values, ...] = ()  # changes back to what won earlier searches
    may_race_vulkan: bool = False
    is_loaded_on_demand: bool = False
    can_load_a_repacked_copy: bool = False
    # A function, so that a search which skips that lever asks the Hub nothing.
    drafters: Callable[[], Sequence[Drafter]] = tuple
    has_a_found_drafter: bool = False  # `settings.draft` is a search's choice, and not the owner's
    longest_prompt: int = 0  # of the workload, in tokens at the most

    @property
    def is_ik(self) -> bool:
        return self.engine.name == IkLlamaCpp.name

    @property
    def fits_unmapped(self) -> bool:
        """Whether the weights fit in memory when they are read whole, and not mapped."""
        return (
            self.engine.backend != "cpu"
            or self.shape.size < self.facts.memory.total * RAM_FOR_WEIGHTS
        )

    def without(self, *settings: str) -> Values:
        """Return the change that takes away those of the settings that have a value."""
        return {name: None for name in settings if getattr(self.settings, name) is not None}


@dataclass(frozen=True)
class Lever:
    """One thing that tuning can change, and what it is expected to gain."""

    name: str
    # Asked again after each change that is kept, so offering a value's neighbours finds the best.
    changes: Callable[[Situation], list[Values]]
    prompt_gain: float  # expected, in percent
    generation_gain: float
    flags: str = ""  # in `args`, any of these overrides the lever
    lossy: bool = False
    involves: tuple[str, ...] = ()  # skipping one of these levers skips this one
    also_for: str = ""  # the built-in workload that decides, where the named one hardly differs
    is_major: bool = False  # these come first, in the order of `LEVERS`

    def expected_gain(self, prompt_share: float) -> float:
        """Weigh the two gains for work that spends that share of its time on prompts."""
        return self.prompt_gain * prompt_share + self.generation_gain * (1 - prompt_share)
