"""What the agent tells the door: where each model's requests go, and who may send them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..spec.door_spec import DoorSpec, NameSpec, Priority, WakeSpec
from ..spec.traits import Traits

LOADS_COUNT_FOR = 1800  # seconds
MOST_SENDS = 3  # a request that crashes its server must end
KEPT_PROMPTS = "kept"  # the folder of saved prompts, beside those that the engines use
SECONDS_TO_READ_AGAIN = 300  # for a server's instructions, before it is switched


@dataclass(frozen=True)
class Accepted:
    """A client's key. Comparing digests tells nothing by the time that it takes."""

    digest: str
    until: float | None = None
    name: str = ""
    priority: Priority = "normal"
    models: tuple[str, ...] = ()  # all that it may use; none means any
    is_an_owners: bool = False


@dataclass(frozen=True)
class Saving:
    """What the door must know to save a server's prompts."""

    identity: str  # of all that a file depends on
    prompt_speed: float  # tokens a second
    cache_bytes: int  # in which the engine keeps prompts that have left their slots


@dataclass(frozen=True)
class Local:
    name: str
    names: tuple[str, ...]
    kind: str
    address: str
    own_port: int | None  # if the door holds it
    accepted: tuple[Accepted, ...]  # at that port
    key: str = field(repr=False)
    stopped: bool
    sampled: bool
    idle_unload: int | None
    unloaded_mark: str
    slots: int
    traits: Traits = field(default_factory=Traits)
    speed: float | None = None  # of generation, as last measured
    keeps_logit_bias: bool = False  # from one request to the next
    cuts_long_prompts: bool = False  # in silence, and its owner did not ask for that
    saving: Saving | None = None
    has_its_own_slot_files: bool = False  # its owner gave it `--slot-save-path`
    presets: dict[str, NameSpec] = field(default_factory=dict, repr=False)  # by some of `names`
    sampling: dict[str, float] = field(default_factory=dict)  # what its settings choose

    def is_unloaded(self) -> bool:
        return Path(self.unloaded_mark).exists()

    def is_loaded(self) -> bool:
        return not self.stopped and not self.is_unloaded()


@dataclass(frozen=True)
class RemoteRoute:
    name: str
    names: tuple[str, ...]
    origin: str  # the URL's scheme, host and port
    base: str  # the path that stands for /v1
    model: str
    key: str = field(repr=False)
    wake: WakeSpec | None
    fallback: str | None
    wait: int
    slots: int | None = None


Route = Local | RemoteRoute


def shared_by(servers: Sequence[Local]) -> Traits:
    """Return what a request can count on, whichever of the servers that share a name gets it."""
    first, *others = (server.traits for server in servers)
    contexts = filter(None, (each.context for each in (first, *others)))
    abilities = tuple(one for one in first.abilities if not any(each.lacks(one) for each in others))
    return replace(first, context=min(contexts, default=None), abilities=abilities)


def names_open_to(models: tuple[str, ...], route: Route) -> tuple[str, ...]:
    """A key that lists only names with their own instructions may use no other of that server."""
    listed = tuple(name for name in route.names if name in models)
    presets = route.presets.keys() - {route.name} if isinstance(route, Local) else set()
    return listed if models and presets.issuperset(listed) else route.names


@dataclass(frozen=True)
class Listener:
    listen: str
    port: int
    tls: bool = False


@dataclass(frozen=True)
class Routes:
    host: str
    settings: DoorSpec
    accepted: tuple[Accepted, ...]
    servers: tuple[Local, ...]
    remotes: tuple[RemoteRoute, ...]
    listeners: tuple[Listener, ...] = ()
    program: str = ""  # the name of the archive that is to run
    certificate: str = ""  # a digest, so that a renewal changes the table
    authorities: str = ""  # in PEM, where the login names its own
    prompts_folder: str = ""

    @property
    def everyone(self) -> tuple[Route, ...]:
        return (*self.servers, *self.remotes)

    def open_to(self, models: tuple[str, ...]) -> list[Route]:
        """List those that a key with these `models` may use."""
        return [route for route in self.everyone if names_open_to(models, route)]

    def named(self, name: str) -> Route | None:
        return next((route for route in self.everyone if route.name == name), None)

    def owner_of(self, port: int) -> Local | None:
        return next((server for server in self.servers if server.own_port == port), None)


@dataclass(frozen=True)
class Greeting:
    """What a running door says of itself."""

    table: str  # a digest of the one that it follows
    program: str
    ports: tuple[int, ...]
    loads: int = 0  # in the last `LOADS_COUNT_FOR`
    fault: str = ""  # why it could not take up the table on the disk


def digest_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()
