"""What a guest should be like, and a way in which it is not."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox.node import Hardware
from llamawright.proxmox.options import Config

Edits = Mapping[str, str | None]  # options to set; None removes one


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

    def __str__(self) -> str:
        return f"change the {self.setting} from {self.now} to {self.wanted}"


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
