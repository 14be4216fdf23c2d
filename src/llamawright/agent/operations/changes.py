"""The changes that the agent makes."""

from dataclasses import dataclass, field

from ..gate.bisection import Bisection
from ..host import Consent
from ..jobs.lock import GIVES_WAY, OWN_BUILD
from ..measure.work import Work
from ..spec import ModelSource
from ..spec.door_spec import DoorSecrets
from ..spec.request import Notifier, Served
from ..store.history import Run
from ..store.records import Quantisations, Report
from .operation import Change, secret

# They take up their work again when next run.
LONG_JOBS = ("rebuild", "tune", "quantise", "bisect")


@dataclass(frozen=True)
class PrepareGuest(Change[None]):
    module = "toolchain"
    name = "guest"


@dataclass(frozen=True)
class NotePredecessors(Change[None]):
    module = "own_servers"
    name = "predecessors"


@dataclass(frozen=True)
class Toolchain(Change[None]):
    module = "toolchain"
    name = "toolchain"

    take_over: bool = False
    applies_the_file: bool = True  # or else it is for the settings that are in force


@dataclass(frozen=True)
class StoreSettings(Change[None]):
    """Put the host file in force for the timers. It is sent only once all else has succeeded."""

    module = "provision"
    name = "settings"
    # The workload files, by their paths on the controller. None keeps those that the host has.
    workloads: dict[str, Work] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class ChangeKeys(Change[None]):
    module = "keys"
    name = "keys"
    door: DoorSecrets = field(default=DoorSecrets(), repr=False)
    keys: dict[str, str] = field(default_factory=dict, repr=False)  # the user's own, by server


@dataclass(frozen=True)
class Compile(Change[dict[str, str] | None]):
    """Its result is the record of a model's failure, which does not end the compile."""

    module = "build"
    name = "build"

    restore: dict[str, Served] = field(default_factory=dict)
    with_models: bool = False  # it gets them meanwhile, as `GetModels` would
    force: bool = False
    hub_token: str | None = secret()


@dataclass(frozen=True)
class BeginOwnBuild(Change[None]):
    module = "own_build"
    name = "begin"
    is_a_job = False


@dataclass(frozen=True)
class CompileOwnBuild(Change[None]):
    module = "own_build"
    name = "compile"
    subject = OWN_BUILD


@dataclass(frozen=True)
class ServeOwnBuild(Change[Run | None]):
    module = "own_build"
    name = "own_build"
    subject = "rebuild"

    consent: Consent = field(default=Consent(), compare=False)


@dataclass(frozen=True)
class GetModels(Change[ModelSource | None]):
    """Its result is a source that the controller must upload before it asks again."""

    module = "build"
    name = "models"

    force: bool = False
    hub_token: str | None = secret()


@dataclass(frozen=True)
class InstallUnits(Change[list[str]]):
    """Its result is the servers that keep their old units, since they were never idle."""

    module = "units"
    name = "units"

    units: dict[str, str]  # each unit's text, by its name
    consent: Consent = field(default=Consent(), compare=False)
    only_missing: bool = False


@dataclass(frozen=True)
class StoreNotifiers(Change[None]):
    module = "notifications"
    name = "notifications"
    needs_state = False

    notifiers: tuple[Notifier, ...]


@dataclass(frozen=True)
class Serve(Change[Run]):
    module = "provision"
    name = "serve"

    take_over: bool = False
    may_remove: bool = False  # the servers that the host file no longer has
    restore: dict[str, Served] = field(default_factory=dict)
    consent: Consent = field(default=Consent(), compare=False)
    door: DoorSecrets = field(default=DoorSecrets(), repr=False)
    keys: dict[str, str] = field(default_factory=dict, repr=False)  # the user's own, by server


@dataclass(frozen=True)
class RotateKey(Change[None]):
    module = "door"
    name = "rotate_key"
    subject = "rotate-key"
    is_a_job = False  # so that it waits for no compile

    overlap: int  # seconds
    key: str | None = None


@dataclass(frozen=True)
class Smoke(Change[None]):
    module = "provision"
    name = "smoke"


@dataclass(frozen=True)
class Rebuild(Change[Run | None]):
    module = "rebuild"
    name = "rebuild"

    if_due: bool = False
    dry: bool = False  # the look then waits for nothing
    consent: Consent = field(default=Consent(), compare=False)


@dataclass(frozen=True)
class Rollback(Change[Run]):
    module = "control"
    name = "rollback"
    # A promotion would change what "back" means, and a start may be of what it is leaving.
    cancels = (*LONG_JOBS, "build", "models", "start")

    server: str | None = None
    generation: str | None = None


@dataclass(frozen=True)
class Tune(Change[Report]):
    module = "tune"
    name = "tune"

    server: str | None
    work: Work = field(repr=False)
    budget: int  # seconds
    skip: tuple[str, ...] = ()
    lossy: bool = False
    other_models: tuple[str, ...] = ()
    # Whether a trial that does not fit beside the server may take its place.
    may_stop: bool = field(default=False, compare=False)
    hub_token: str | None = secret()
    accept: tuple[str, ...] = ()  # built-in workloads that the winner may make slower


@dataclass(frozen=True)
class SelfTune(Change[None]):
    module = "tune"
    name = "self_tune"
    subject = GIVES_WAY


@dataclass(frozen=True)
class Quantise(Change[Quantisations]):
    module = "measure"
    name = "quantise"

    server: str | None
    work: Work = field(repr=False)
    types: tuple[str, ...] = ()
    may_stop: bool = field(default=False, compare=False)
    hub_token: str | None = secret()


@dataclass(frozen=True)
class ForgetTuning(Change[Report]):
    module = "tune"
    name = "forget_tuning"
    subject = "tune"

    server: str | None


@dataclass(frozen=True)
class Bisect(Change[Bisection]):
    module = "rebuild"
    name = "bisect"

    server: str | None = None
    bad: str | None = None


@dataclass(frozen=True)
class CollectGarbage(Change[None]):
    module = "storage"
    name = "gc"
    needs_state = False


@dataclass(frozen=True)
class Start(Change[None]):
    module = "control"
    name = "start"
    cancels = LONG_JOBS

    server: str | None = None


@dataclass(frozen=True)
class Stop(Change[None]):
    module = "control"
    name = "stop"
    cancels = (*LONG_JOBS, "start")

    server: str | None = None
    no_way_back: bool = False


@dataclass(frozen=True)
class Restart(Change[None]):
    module = "control"
    name = "restart"
    is_a_job = False  # so that it waits for no compile, and needs no room on the disk

    server: str | None = None
    no_way_back: bool = False
    at_once: bool = False  # without waiting for open requests


@dataclass(frozen=True)
class Unload(Change[None]):
    module = "control"
    name = "unload"
    is_a_job = False  # so that it waits for no compile

    server: str | None = None


@dataclass(frozen=True)
class RemoveServer(Change[None]):
    module = "removal"
    name = "remove_server"
    subject = "remove-model"
    cancels = LONG_JOBS

    server: str


@dataclass(frozen=True)
class Cancel(Change[None]):
    module = "control"
    name = "cancel"
    is_a_job = False
    needs_state = False


@dataclass(frozen=True)
class Recover(Change[None]):
    module = "recover"
    name = "recover"
    needs_state = False


@dataclass(frozen=True)
class Destroy(Change[None]):
    module = "storage"
    name = "destroy"
    needs_state = False
    is_a_job = False  # it removes what jobs run from
