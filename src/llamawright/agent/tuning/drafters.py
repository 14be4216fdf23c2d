"""Heads that a model's repository has for it: finding them, and the changes that try them."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from ..engines import ENGINES, conflicts, engine_named
from ..errors import Failure, as_failure
from ..generations import overlay
from ..generations.candidate import Wanted
from ..models import heads, hub, peek
from ..models.reference import HubReference, parse_hub, repository_of
from ..models.shape import Shape
from ..models.store import find_model
from ..spec import ModelSource
from ..store.records import Journal, Values
from ..system.download import Refused, Unreachable
from ..system.files import ROOM_FOR_A_REBUILD, size_text
from .situation import Drafter, Situation

HEADERS_OF_A_KIND = 3  # a repository may hold the heads of several models
# Tokens to guess at first, on a CPU and on a GPU. DFlash and DSpark guess a block in one step.
FIRST_LENGTHS = {"mtp": (2, 3), "eagle3": (2, 3), "dflash": (3, 7), "dspark": (3, 7)}


def changes(now: Situation) -> list[Values]:
    """Offer each head that this engine can use, the most promising first."""
    return [change for drafter in _unused(now) for change in _ways_to_use(now, drafter, {})]


def on_the_other_engine(now: Situation) -> list[Values]:
    """Offer each head that only the other engine can use, with that engine."""
    current = engine_named(now.engine.name)
    others = [{overlay.NAME: name} for name, engine in ENGINES.items() if engine is not current]
    unusable = [drafter for drafter in _unused(now) if not _ways_to_use(now, drafter, {})]
    return [
        change
        for drafter in unusable
        for engine in others
        for change in _ways_to_use(now, drafter, engine)[:1]
    ]


def _unused(now: Situation) -> list[Drafter]:
    return [drafter for drafter in now.drafters() if drafter.source not in now.settings.draft]


def _ways_to_use(now: Situation, drafter: Drafter, engine: Values) -> list[Values]:
    """Offer it behind the lookup that has won so far, if there is one, and then alone."""
    settings = now.settings
    use = engine | {
        "draft": overlay.value_of(drafter.source),
        "speculation": drafter.kind,
        "draft_length": FIRST_LENGTHS[drafter.kind][now.engine.backend != "cpu"],
    }
    ways = [now.without(*overlay.LOOKUP_FIRST) | use]
    if settings.looking_up:
        length = settings.lookup_length if settings.drafts_with_a_model else settings.draft_length
        ways.insert(0, use | {"lookup_first": settings.looking_up, "lookup_length": length})
    layout = heads.layout_of(drafter.shape)
    return [
        way
        for way in ways
        if conflicts.can_draft(*overlay.laid_over(way, settings, now.engine), layout)
    ]


class Finder:
    """Looks once in each search, and reads only headers. A trial fetches the file."""

    def __init__(self, base: Wanted, model: Shape, journal: Journal) -> None:
        self.host = base.host
        self.passing_fault: Failure | None = None  # which a later search may not meet
        self._base = base
        self._model = model
        self._journal = journal
        self._found: list[Drafter] | None = None

    def available(self) -> list[Drafter]:
        """List the heads that suit the model, and for which the disk has room."""
        if self._found is None:
            self._found = []
            try:
                self._found += self._with_room(self._look())
            except (Failure, OSError) as error:
                self._give_up(as_failure(error))
        return self._found

    def shape_of(self, source: ModelSource) -> Shape | None:
        if model := find_model(self.host, [source]):
            return Shape.of(model)
        return next((each.shape for each in self._found or () if each.source == source), None)

    def _look(self) -> list[Drafter]:
        """A search that is resumed meets the same ones, whatever the repository has by then."""
        settings = self._base.settings
        repository = repository_of(settings.model)
        if settings.draft or settings.speculation == "none" or repository is None:
            return []
        if self._journal.drafters is not None:
            return list(filter(None, map(self._examined, self._journal.drafters)))
        found = list(self._in_repository(*repository))
        self._journal.drafters = tuple(drafter.source for drafter in found)
        return found

    def _in_repository(self, repository: str, revision: str) -> Iterator[Drafter]:
        """Yield the best file of each kind. Its name says where to look, and its header decides."""
        reference = HubReference(repository, quantisation=None, file=None)
        files = hub.list_files(self.host, reference, revision, self._base.hub_token)
        served = Path(self.host.state.incumbents()[self._base.name].model.path).name
        for paths in hub.drafts_by_kind(files, hub.quantisation_in(served)).values():
            texts = [f"hf:{repository}/{path}" for path in paths[:HEADERS_OF_A_KIND]]
            sources = [
                ModelSource(source=text, revision=revision) for text in filter(parse_hub, texts)
            ]
            if drafter := next(filter(None, map(self._examined, sources)), None):
                yield drafter

    def _examined(self, source: ModelSource) -> Drafter | None:
        try:
            shape = self.shape_of(source) or peek.shape_at(self.host, source, self._base.hub_token)
        except (Refused, Unreachable):
            raise
        except Failure as failure:
            self.host.reporter.note(f"passing over {source.source}: {failure.cause}")
            return None
        kind = heads.kind_of(shape)
        is_inside = kind == "mtp" and heads.has_mtp_inside(self._model)  # which costs no download
        if kind is None or is_inside or not heads.suits(shape, self._model):
            return None
        return Drafter(source, kind, shape)

    def _with_room(self, drafters: list[Drafter]) -> Iterator[Drafter]:
        """All may lie on the disk at once, and must leave enough for the next rebuild."""
        room = shutil.disk_usage(self.host.layout.models).free - ROOM_FOR_A_REBUILD
        for drafter in drafters:
            size = drafter.shape.size
            if find_model(self.host, [drafter.source]):
                yield drafter
            elif size <= room:
                room -= size
                yield drafter
            else:
                title = f"{drafter.source.source} ({size_text(size)})"
                self.host.reporter.note(f"passing over {title}: it would crowd the disk")

    def _give_up(self, failure: Failure) -> None:
        if isinstance(failure, Refused) and failure.status in hub.UNSEEN:
            cause = f"{failure.cause} For a gated model, run `llamawright tune` with $HF_TOKEN set."
        else:
            cause = failure.cause
            self.passing_fault = failure
        self.host.reporter.note(f"no drafter from the model's repository is tried: {cause}")
