"""What a guest should be like, and a way in which it is not."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from llamawright.agent.system.priority import weight_for
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox.node import Hardware
from llamawright.proxmox.options import Config

Edits = Mapping[str, str | None]  # options to set; None removes one
# Less than a server's in the guest, since the node cannot tell its answers from its compiles.
GUESTS_LEAD = 4


@dataclass(frozen=True)
class Target:
    """What a guest should be like on one node."""

    spec: ProxmoxSpec
    node: Hardware
    cpu: str  # with `cluster` worked out


@dataclass(frozen=True)
class Change:
    """A difference that we can remove."""

    setting: str  # this and the next two are words for people
    now: str
    wanted: str
    options: Edits
    needs_restart: bool = True
    is_optional: bool = False  # nobody asked for it, so it must not make a provision fail

    def __str__(self) -> str:
        return f"change the {self.setting} from {self.now} to {self.wanted}"


def cpu_share(spec: ProxmoxSpec, config: Config, cores: int) -> Iterator[Change]:
    """Let the guest go before the others, unless its owner has given it a weight."""
    now = config.get("cpuunits")
    wanted = str(spec.cpu_units or now or usual_cpu_units(cores))
    if wanted != now:
        yield Change(
            "CPU share (cpuunits)",
            now or "the default",
            wanted,
            {"cpuunits": wanted},
            needs_restart=False,
            is_optional=not spec.cpu_units,
        )


def usual_cpu_units(cores: int) -> int:
    return weight_for(cores, GUESTS_LEAD)


def options_of(changes: Iterable[Change]) -> dict[str, str | None]:
    """All that those changes set or remove."""
    merged: dict[str, str | None] = {}
    for change in changes:
        merged |= change.options
    return merged


def edited(config: Config, edits: Edits) -> dict[str, str]:
    merged = {**config, **edits}
    return {key: value for key, value in merged.items() if value is not None}


def changed_by(changes: Iterable[Change], config: Config) -> dict[str, str]:
    return edited(config, options_of(changes))
