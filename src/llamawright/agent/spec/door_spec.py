"""What the user asked of the door. Each field made with `setting` is a host-file key."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from .settings import setting

MODEL_NAME = r"[!-~]{1,200}"  # it goes in a header
Priority = Literal["low", "normal", "high"]
USUAL_KEY = "default"  # the name of a door's one key, or of the first in a list
SPARE_THREADS = 40  # for ik_llama.cpp, which may lose one as the door saves or restores a slot
SAMPLED = "door"  # the workload that is made of the door's own requests


def loosely(name: str) -> str:
    """Spell a model's name as the door compares it, which is as Ollama's clients have it."""
    return name.lower().removesuffix(":latest")


@dataclass(frozen=True, kw_only=True)
class TlsSpec:
    certificate: str = setting(
        "A PEM file on the host, with the chain. A renewed one is taken up by itself.",
        pattern=r"~?/.*",
        example="/etc/ssl/fullchain.pem",
    )
    key: str = setting(
        "Its private key on the host, with no passphrase.",
        pattern=r"~?/.*",
        example="/etc/ssl/private/key.pem",
    )


@dataclass(frozen=True, kw_only=True)
class DoorSpec:
    listen: str = setting("The IP address to listen on; `0.0.0.0` serves the LAN.", "127.0.0.1")
    port: int = setting("The port.", 8000, minimum=1, maximum=65535)
    api_key: bool | None = setting(
        "Require a generated key, or give a secret. If unset: beyond loopback, "
        "or where a server or remote has a key.",
        None,
    )
    hostname: str | None = setting(
        "The name that clients use for the host; its SSH address if unset.",
        None,
        pattern=r"\w[\w.-]*",
        example="llama.lan",
    )
    tls: TlsSpec | None = setting("Serve HTTPS, with your certificate.", None)
    wait: int = setting(
        "How long a request waits for its model, before it gets 503.",
        900,
        unit="duration",
        minimum=1,
        maximum=86400,
    )
    max_waiting: int = setting(
        "How many requests may wait. The next gets 503 at once.", 256, minimum=1, maximum=4000
    )
    max_body: int = setting(
        "The largest request. Each is kept in memory.", 32, unit="size", minimum=1, maximum=1024
    )
    max_bodies: int | None = setting(
        "All large requests together; the next gets 503. Four times `max_body`, if unset.",
        None,
        unit="size",
        minimum=1,
    )
    origins: tuple[str, ...] = setting(
        "The web origins that may call it, besides its own and those on loopback. `*` is any text.",
        (),
        pattern=r"\*|[a-zA-Z][\w+.-]*://[^/\s]+",
        example="https://chat.lan",
    )
    max_loaded: int | None = setting(
        "How many servers may be loaded at once, besides pinned ones. As many as fit, if unset.",
        None,
        minimum=1,
    )
    saved_prompts: int = setting(
        "The disk space for saved prompts, which spare a server reading them again. 0 saves none.",
        8192,
        unit="size",
        minimum=0,
    )
    saved_prompts_for: int = setting(
        "How long a saved prompt stays on the disk.", 7 * 86400, unit="duration", minimum=1
    )

    @property
    def bodies_limit(self) -> int:
        return max(self.max_body, self.max_bodies or 4 * self.max_body)


@dataclass(frozen=True, kw_only=True)
class MessageSpec:
    role: Literal["system", "user", "assistant"] = setting("Who says it.")
    content: str = setting("What is said.", private=True)


@dataclass(frozen=True, kw_only=True)
class NameSpec:
    system: str | None = setting(
        "The system prompt of a chat that does not begin with its own.", None, private=True
    )
    messages: tuple[MessageSpec, ...] = setting(
        "Turns that open every chat, after its system prompt, such as examples.", ()
    )
    parameters: dict[str, Any] = setting(
        "Fields that a request gets unless it has them, such as `temperature` or `stop`.",
        factory=dict,
    )


@dataclass(frozen=True, kw_only=True)
class WakeSpec:
    SHORTHAND: ClassVar[str] = "mac"

    mac: str = setting(
        "The address of its network card.",
        pattern=r"[0-9A-Fa-f]{2}([:-][0-9A-Fa-f]{2}){5}",
        example="52:54:00:12:34:56",
    )
    broadcast: str = setting("The IPv4 address to send the packet to.", "255.255.255.255")
    port: int = setting("The UDP port to send it to.", 9, minimum=1, maximum=65535)


@dataclass(frozen=True, kw_only=True)
class RemoteSpec:
    url: str = setting(
        "The base URL of another door, or of any OpenAI API.",
        pattern=r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?",
        example="http://foundry.lan:8000/v1",
    )
    model: str | None = setting("The model's name there; the same as here, if unset.", None)
    aliases: tuple[str, ...] = setting(
        "More names for it at this door. Servers and remotes that share one share its requests.",
        (),
        pattern=MODEL_NAME,
        example="gpt-4o",
    )
    slots: int | None = setting(
        "How many requests it is sent at once. The rest wait here, by priority. Any, if unset.",
        None,
        minimum=1,
    )
    wake: WakeSpec | None = setting("Wake the machine over the LAN when it does not answer.", None)
    fallback: str | None = setting("The server or remote that answers in its place.", None)
    wait: int | None = setting(
        "How long a request waits for it. If unset: not at all with `fallback`, else `door.wait`.",
        None,
        unit="duration",
        minimum=0,
        maximum=86400,
    )


@dataclass(frozen=True)
class Remote:
    settings: RemoteSpec
    key: str = field(default="", repr=False)


@dataclass(frozen=True)
class WantedKey:
    name: str = USUAL_KEY
    value: str | None = field(default=None, repr=False)  # None if it is to be generated
    priority: Priority = "normal"
    models: tuple[str, ...] = ()
    owner: bool | None = None


@dataclass(frozen=True)
class DoorSecrets:
    """The part of the door that holds secrets, which is stored apart from the other settings."""

    keys: tuple[WantedKey, ...] = ()
    remotes: dict[str, Remote] = field(default_factory=dict)
    # The generated keys that clients have, as the controller last saw them.
    last_keys: dict[str, str] = field(default_factory=dict, repr=False)
