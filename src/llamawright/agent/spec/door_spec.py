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
        "A PEM file on the host, with the certificate and its chain. The host notices when it is "
        "renewed.",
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
    listen: str = setting(
        "The IP address to listen on. `0.0.0.0` serves your whole network.", "127.0.0.1"
    )
    port: int = setting("The port to listen on.", 8000, minimum=1, maximum=65535)
    api_key: bool | None = setting(
        "`true` makes clients send a generated key. For your own, write a secret such as "
        "`{env: NAME}` in place of the switch. If unset, a key "
        "is needed if other machines can reach the door, or if a server or remote has one.",
        None,
    )
    hostname: str | None = setting(
        "The name that clients use for the host. If unset, its SSH address.",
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
        "The size of the largest request that is accepted.",
        32,
        unit="size",
        minimum=1,
        maximum=1024,
    )
    max_bodies: int | None = setting(
        "The memory that all large requests may take together. Beyond that, a request gets 503. "
        "If unset, four times `max_body`.",
        None,
        unit="size",
        minimum=1,
    )
    origins: tuple[str, ...] = setting(
        "The web origins that may call the door, besides its own and those on loopback. A `*` "
        "matches any text.",
        (),
        pattern=r"\*|[a-zA-Z][\w+.-]*://[^/\s]+",
        example="https://chat.lan",
    )
    max_loaded: int | None = setting(
        "How many servers may be loaded at once, besides pinned ones. As many as fit, if unset.",
        None,
        minimum=1,
    )
    swap_back: bool = setting(
        "In a pause, load again a server that made way for another, if it is usually asked next.",
        True,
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
        "Fields that are added to a request that lacks them, such as `temperature` or `stop`.",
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
    model: str | None = setting(
        "The model's name on that machine. If unset, the same as here.", None
    )
    aliases: tuple[str, ...] = setting(
        "More names for it at this door. Servers and remotes that have a name in common share the "
        "requests for that name.",
        (),
        pattern=MODEL_NAME,
        example="gpt-4o",
    )
    slots: int | None = setting(
        "How many requests it is sent at once. The rest wait at this door. If unset, there is no "
        "limit.",
        None,
        minimum=1,
    )
    wake: WakeSpec | None = setting("Wake the machine over the LAN when it does not answer.", None)
    fallback: str | None = setting(
        "The server or remote that answers while this one is away.", None
    )
    wait: int | None = setting(
        "How long a request waits for it. If unset, `door.wait`, or no time at all if it has a "
        "`fallback`.",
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
