"""A host file: the agent's settings, and those that only the controller needs."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import ClassVar

from llamawright.agent.spec import Spec
from llamawright.agent.spec.request import Notifier, NotifierKind
from llamawright.agent.spec.settings import setting
from llamawright.config.door import DoorBlock
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.config.secret import Secret

NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}"


@dataclass(frozen=True, kw_only=True)
class SshSpec:
    SHORTHAND: ClassVar[str] = "address"

    address: str = setting(
        "`user@address`, with `:port` if need be, or a name from `~/.ssh/config`.",
        pattern=r"(\w[\w.@-]*@)?(\w[\w.-]*|\[[0-9A-Fa-f:]+\])(:\d{1,5})?",
        example="me@box.lan:22",
    )
    key: Path | None = setting(
        "A private key. If unset, your SSH agent and your usual keys are tried.", None
    )


@dataclass(frozen=True, kw_only=True)
class NotifySpec:
    type: NotifierKind = setting("How the message is sent.")
    url: str | None = setting(
        "Where to send it.", None, pattern=r"https?://[^\s@]+", example="https://ntfy.lan/llama"
    )
    url_from: Secret | None = setting(
        "Use this in place of `url` if the URL is itself a secret.", None
    )
    token: Secret | None = setting("A bearer token to send.", None)
    command: tuple[str, ...] = setting(
        "A program on the host, and its arguments. It gets the message on standard input.", ()
    )

    def revealed(self) -> Notifier:
        """The notifier for the agent, with its secrets read."""
        url = self.url or ""
        if self.url_from:
            url = self.url_from.reveal("notification URL")
        token = self.token.reveal("notification token") if self.token else ""
        return Notifier(kind=self.type, url=url, token=token, command=self.command)


@dataclass(frozen=True, kw_only=True)
class HostFile(Spec):
    door: DoorBlock | None = setting("The proxy that gives all the models one address.", None)
    local: bool = setting("The host is this machine.", False)
    ssh: SshSpec | None = setting("The host is reached over SSH.", None)
    proxmox: ProxmoxSpec | None = setting("The host is a VM or container on Proxmox VE.", None)
    sudo_password: Secret | None = setting(
        "The login's sudo password. If it is needed and unset, you are asked for it.", None
    )
    hf_token: Secret | None = setting(
        "A Hugging Face token, for gated models. If unset, `$HF_TOKEN`.", None
    )
    trust_http: bool = setting(
        "Accept images, models and engine sources over plain HTTP, even where you give no "
        "checksum.",
        False,
    )
    notify: tuple[NotifySpec, ...] = setting(
        "Where the host sends messages about updates and alerts.", ()
    )
    groups: tuple[str, ...] = setting(
        "The groups that the host is in, for `--group`. It inherits the settings of "
        "`_GROUP.yaml`, if there is such a file.",
        (),
        pattern=NAME,
        example="gpu",
    )
    playbook: str = setting(
        "The list of steps that `provision` runs, from the `playbooks` folder.",
        "provision",
        pattern=NAME,
        example="provision",
    )
    server_keys: dict[str, Secret] = field(default_factory=dict)  # from an `api_key` that is one

    @property
    def spec(self) -> Spec:
        """The settings that the agent is given."""
        values = {each.name: getattr(self, each.name) for each in fields(Spec)}
        values["door"] = self.door.spec if self.door else None
        return Spec(**values)
