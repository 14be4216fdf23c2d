"""The `door` block, with the parts that only the controller may hold."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import ClassVar

from llamawright.agent.errors import BadInput
from llamawright.agent.spec.door_spec import (
    USUAL_KEY,
    DoorSecrets,
    DoorSpec,
    Priority,
    Remote,
    RemoteSpec,
    WantedKey,
)
from llamawright.agent.spec.settings import setting
from llamawright.config.secret import Secret


@dataclass(frozen=True, kw_only=True)
class RemoteBlock(RemoteSpec):
    SHORTHAND: ClassVar[str] = "url"

    api_key: Secret | None = setting("The key that it asks for.", None)

    def revealed(self, name: str) -> Remote:
        settings = RemoteSpec(
            **{each.name: getattr(self, each.name) for each in fields(RemoteSpec)}
        )
        return Remote(settings, self.api_key.reveal(f"key of `{name}`") if self.api_key else "")


@dataclass(frozen=True, kw_only=True)
class KeyBlock(Secret):
    name: str | None = setting(
        "Its name, for `usage` and `connect --key`, where `keys` is a list.",
        None,
        pattern=r"\w[\w.-]{0,63}",
        example="kitchen",
    )
    priority: Priority = setting("Whose requests go first when they must wait.", "normal")
    models: tuple[str, ...] = setting(
        "The only models that this key may use. If unset, it may use any.", ()
    )
    owner: bool | None = setting(
        "This key may load and unload models on the door's page, and sees everyone's usage. If no "
        "key is marked, the owner is the only key or the one named `default`, unless that has "
        "`models`.",
        None,
    )

    @property
    def is_generated(self) -> bool:
        return not (self.env or self.file or self.command)


@dataclass(frozen=True, kw_only=True)
class DoorBlock(DoorSpec):
    SHORTHAND: ClassVar[str] = "port"

    keys: tuple[KeyBlock, ...] = setting(
        "A key for each person or program, by name or in a list. A key is generated unless it has "
        "`env`, `file` or `command`.",
        (),
    )
    remotes: dict[str, RemoteBlock] = setting("Models on other machines, by name.", factory=dict)

    @property
    def spec(self) -> DoorSpec:
        return DoorSpec(**{each.name: getattr(self, each.name) for each in fields(DoorSpec)})

    @property
    def key_names(self) -> list[str]:
        return [
            key.name or (f"key-{index + 1}" if index else USUAL_KEY)
            for index, key in enumerate(self.keys)
        ]

    def revealed(self, last_seen: Callable[[str], str | None]) -> DoorSecrets:
        keys: list[WantedKey] = []
        for name, key in zip(self.key_names, self.keys, strict=True):
            value = None if key.is_generated else key.reveal(f"door's key `{name}`")
            if value and value in (other.value for other in keys):
                raise BadInput(
                    f"The door's key `{name}` is the same as another.", "Give each its own."
                )
            keys.append(WantedKey(name, value, key.priority, key.models, key.owner))
        remotes = {name: remote.revealed(name) for name, remote in self.remotes.items()}
        last = {name: seen for name in self.key_names or [USUAL_KEY] if (seen := last_seen(name))}
        return DoorSecrets(tuple(keys), remotes, last)
