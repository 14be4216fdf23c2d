"""The engine's build and the models, which are got side by side."""

from ..builds import prebuilt
from ..builds.compilation import Compilation, NotBuilt
from ..builds.recipe import source_key
from ..errors import Failure, as_failure
from ..generations import garbage
from ..generations.candidate import Wanted, from_host_file
from ..generations.runs import Recorder
from ..host import Host
from ..models.reference import kind_of
from ..models.store import UploadNeeded, find_model, title_of
from ..sizing.copies import spare_memory
from ..spec import ModelSource
from . import fit
from .changes import Compile, GetModels
from .operation import Planned


def pending_build(host: Host, asked: Compile) -> list[Planned]:
    planned = []
    for wanted in from_host_file(host, asked.restore):
        if wanted.finished_build():
            continue
        name, source = wanted.recipe.engine.name, wanted.source.title
        if _is_the_first(wanted) and not prebuilt.obstacle(host, wanted.recipe):
            planned.append(Planned(f"get a prebuilt {name}, or else compile it from {source}"))
        else:
            planned.append(Planned(f"compile {name} from {source}"))
    return list(dict.fromkeys(planned))


def apply_build(host: Host, asked: Compile) -> dict[str, str] | None:
    garbage.spare_what_is_asked_for(host)
    everyone = from_host_file(host, asked.restore, asked.hub_token)
    of_a_model = None
    for wanted in everyone:
        built = wanted.finished_build()
        if built and built.commit == host.state.commits.get(source_key(wanted.engine)):
            continue  # for a server before it
        recorder = Recorder(host, "provision", ["the host file asks for a new build"])
        with recorder.attempt(wanted.name) as outcome:
            outcome.commit = wanted.settled_commit() or wanted.source.first_commit()
            if not wanted.existing_build(outcome.commit):
                waiting = _waiting_for_models(wanted, everyone) if asked.with_models else []
                of_a_model = _build(wanted, outcome.commit, waiting, asked.force)
            if wanted.existing_build(outcome.commit):
                host.state.commits[source_key(wanted.engine)] = outcome.commit
        if recorder.went_well:
            recorder.discard()  # a build has no verdict until it has been tried
        else:
            recorder.close()
        if of_a_model:
            return of_a_model.record()
    return None


def pending_models(host: Host, asked: GetModels) -> list[Planned]:
    planned = []
    for wanted in from_host_file(host):
        planned += [Planned(f"get {title_of(source)}") for source in wanted.models_to_get()]
    return list(dict.fromkeys(planned))


def apply_models(host: Host, asked: GetModels) -> ModelSource | None:
    garbage.spare_what_is_asked_for(host)
    try:
        for wanted in from_host_file(host, hub_token=asked.hub_token):
            if not asked.force:
                fit.require_architecture(wanted)
            wanted.models(wanted.finished_build())
    except UploadNeeded as needed:
        return needed.source
    return None


def _is_the_first(wanted: Wanted) -> bool:
    """Whether nothing serves under its name, on a host that serves no build of its own."""
    state = wanted.host.state
    has_compiled = any(not each.build.archive for each in state.incumbents().values())
    return not has_compiled and state.incumbent(wanted.known_as) is None


def _waiting_for_models(wanted: Wanted, everyone: list[Wanted]) -> list[Wanted]:
    """List the servers of the same build that have a model to download."""

    def build_of(server: Wanted) -> tuple[str, str]:
        return source_key(server.engine), server.recipe.fingerprint

    def may_download(server: Wanted) -> bool:
        missing = [each for each in server.model_sources if not find_model(server.host, each)]
        return any(kind_of(source.source) in ("url", "hub") for each in missing for source in each)

    return [each for each in everyone if may_download(each) and build_of(each) == build_of(wanted)]


def _build(wanted: Wanted, commit: str, waiting: list[Wanted], force: bool) -> Failure | None:
    """Get a build, and meanwhile the models of those `waiting`. Returns a model's failure."""
    host = wanted.host
    archive = prebuilt.try_to_get(host, wanted.recipe, commit) if _is_the_first(wanted) else None
    if not waiting:
        wanted.build(commit)
        return None
    compilation = Compilation(host, wanted.recipe, commit, archive)
    try:
        for each in [] if force else waiting:
            fit.require_architecture(each, compilation.source)
    except Failure as refusal:
        return refusal
    host.reporter.note("getting the models while the engine compiles")
    with compilation.running(spare_memory(host)):
        try:
            for each in waiting:
                each.models(compilation)
        except (UploadNeeded, NotBuilt):
            pass  # the first is the next step's business, and the block's end raises the second
        except (Failure, OSError) as error:
            failure = as_failure(error)
            if not archive:
                host.reporter.warn(f"A model has failed, and the compile goes on. {failure.cause}")
            return failure
    return None
