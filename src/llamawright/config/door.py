"""The `door` block, with the parts that only the controller may hold."""

from dataclasses import dataclass, fields
from typing import ClassVar

from llamawright.agent.spec.door_spec import DoorSecrets, DoorSpec, Remote, RemoteSpec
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
class DoorBlock(DoorSpec):
    SHORTHAND: ClassVar[str] = "port"

    keys: tuple[Secret, ...] = setting("Keys of your own, in place of the generated one.", ())
    remotes: dict[str, RemoteBlock] = setting("Models on other machines, by name.", factory=dict)

    @property
    def spec(self) -> DoorSpec:
        return DoorSpec(**{each.name: getattr(self, each.name) for each in fields(DoorSpec)})

    def revealed(self, last_key: str | None) -> DoorSecrets:
        keys = tuple(key.reveal("door's key") for key in self.keys)
        remotes = {name: remote.revealed(name) for name, remote in self.remotes.items()}
        return DoorSecrets(keys, remotes, last_key)
