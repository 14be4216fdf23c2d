"""The questions that the agent answers."""

from dataclasses import dataclass, field

from ..doctor.findings import Diagnosis
from ..door.usage import Usage
from ..hardware.cpu import Cpu
from ..measure.work import Question, Timing
from ..models.summary import Summary
from ..notify.messages import Delivery
from ..spec import FilePart, ModelSource
from ..spec.answers import (
    Advice,
    ChatResult,
    Detection,
    DeviceAccess,
    Differences,
    HostStatus,
    Inventory,
    Limits,
    NamedKey,
    OfferedModel,
    Ollama,
    RunningServer,
    TheirServer,
    UnitContext,
)
from ..store.history import Run
from ..store.records import Report
from .operation import Query, secret


@dataclass(frozen=True)
class ReadCpu(Query[Cpu]):
    module = "machine"
    function = "cpu"


@dataclass(frozen=True)
class Detect(Query[Detection]):
    module = "machine"
    function = "detect"


@dataclass(frozen=True)
class Diagnose(Query[Diagnosis]):
    module = "machine"
    function = "diagnose"
    needs_state = False


@dataclass(frozen=True)
class CheckFit(Query[None]):
    module = "fit"
    function = "check_fit"
    is_for_this_build: bool = True  # a rebuild's newer commit may read what this one cannot

    force: bool = False
    hub_token: str | None = secret()


@dataclass(frozen=True)
class Advise(Query[Advice]):
    module = "fit"
    function = "advise"

    server: str | None = None
    model: str | None = None  # a source, in place of the server's own
    context: int | None = None
    concurrency: int | None = None
    hub_token: str | None = secret()


@dataclass(frozen=True)
class InstallScript(Query[str]):
    module = "toolchain"
    function = "script_for_sudo"


@dataclass(frozen=True)
class CheckDevices(Query[DeviceAccess]):
    module = "machine"
    function = "check_devices"
    paths: tuple[str, ...]


@dataclass(frozen=True)
class DescribeUnitContext(Query[UnitContext]):
    module = "units"
    function = "unit_context"


@dataclass(frozen=True)
class TheirServers(Query[dict[str, TheirServer]]):
    module = "own_servers"
    function = "on_wanted_ports"


@dataclass(frozen=True)
class Running(Query[list[RunningServer]]):
    module = "own_servers"
    function = "running"
    needs_state = False


@dataclass(frozen=True)
class FindOllama(Query[Ollama | None]):
    module = "ollama"
    function = "find"
    needs_state = False

    login: dict[str, str]  # its variables for Ollama, which neither sudo nor the agent keeps


@dataclass(frozen=True)
class Summarise(Query[Summary | None]):
    module = "ollama"
    function = "summarise"
    needs_state = False

    source: ModelSource
    hub_token: str | None = secret()


@dataclass(frozen=True)
class Compare(Query[Differences]):
    module = "plan"
    function = "differences"


@dataclass(frozen=True)
class TakeStock(Query[Inventory]):
    module = "storage"
    function = "inventory"


@dataclass(frozen=True)
class Status(Query[HostStatus]):
    module = "status"
    function = "status"


@dataclass(frozen=True)
class LastSearch(Query[Report]):
    module = "status"
    function = "last_search"

    server: str | None


@dataclass(frozen=True)
class Keys(Query[dict[str, str | None]]):
    module = "status"
    function = "keys"


@dataclass(frozen=True)
class DoorKey(Query[NamedKey | None]):
    module = "door"
    function = "key"
    needs_state = False

    name: str | None = None


@dataclass(frozen=True)
class ListModels(Query[dict[str, OfferedModel]]):
    """By name: those that a key may use at the door, or the one at a server's own port."""

    module = "door"
    function = "models"

    key: str | None = None
    server: str | None = None


@dataclass(frozen=True)
class CountUsage(Query[Usage]):
    module = "door"
    function = "usage_of"
    needs_state = False

    days: int
    last: int


@dataclass(frozen=True)
class TryNotifiers(Query[list[Delivery]]):
    module = "notifications"
    function = "try_each"
    needs_state = False

    dry: bool = False


@dataclass(frozen=True)
class History(Query[list[Run]]):
    module = "status"
    function = "history"
    needs_state = False

    runs: int


@dataclass(frozen=True)
class Logs(Query[None]):
    """Its lines come as notes."""

    module = "status"
    function = "logs"

    lines: int
    follow: bool = False
    server: str | None = None
    log: str | None = None  # one of the agent's files, in place of a server's output


@dataclass(frozen=True)
class Chat(Query[ChatResult]):
    """The answer's pieces come as notes. With no messages, it only finds the model."""

    module = "chat"
    function = "chat"

    model: str | None = None
    key: str | None = None  # its name at the door
    max_tokens: int | None = None
    messages: tuple[dict[str, str], ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class TimeRequests(Query[list[Timing]]):
    module = "measure"
    function = "time_together"

    server: str | None
    questions: tuple[Question, ...] = field(repr=False)


@dataclass(frozen=True)
class SpeedLimits(Query[Limits]):
    module = "measure"
    function = "limits"

    server: str | None
    depths: tuple[int, ...]


@dataclass(frozen=True)
class BytesReceived(Query[int]):
    module = "storage"
    function = "received"

    part: FilePart


@dataclass(frozen=True)
class Receive(Query[None]):
    """The rest of the file follows the request."""

    module = "storage"
    function = "receive"

    part: FilePart


@dataclass(frozen=True)
class Departed(Query[list[str]]):
    """The servers that the host has, and its file no longer does."""

    module = "plan"
    function = "departed_servers"
