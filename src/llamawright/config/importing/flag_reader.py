"""Reading an invocation's flags as the keys of a server's block."""

import ipaddress
import posixpath
import re
from dataclasses import dataclass, fields
from typing import Any

from llamawright.agent.engines import flags
from llamawright.agent.engines.engine import Spelling
from llamawright.agent.spec import ServerSpec
from llamawright.config.importing import dialects
from llamawright.config.importing.invocation import USUAL_PORT, Invocation
from llamawright.config.importing.words import UNKNOWN

LOOPBACK = ipaddress.ip_address("127.0.0.1")
FILE_VALUE = re.compile(r"(~|\.\.?)?/.*|.*\.(gguf|jinja2?|json|txt|gbnf)", re.DOTALL)
VOLUME_NAME = re.compile(r"\w[\w.-]*")
WINDOWS_DRIVE = re.compile(r"[A-Za-z]:/")
SPECULATION_SETTINGS = flags.FAMILIES[0]
# llama.cpp's own n-gram flags say more than our settings do, and its lengths do nothing without
# a type. So its speculation flags become settings only with one of these types.
EXPRESSIBLE_SPEC_TYPES = (("draft-mtp",), ("draft-simple",), ("none",))


@dataclass
class FlagReader:
    """Each method takes the flags that it understands out of `groups`. Call `settings` last."""

    invocation: Invocation
    groups: list[Spelling]
    notes: list[str]

    def models(self) -> dict[str, Any]:
        """The keys `model`, `draft` and `mmproj`."""
        hub_source = self._take("-hf", "-hfr", "--hf-repo") or ""
        hub_file = self._take("-hff", "--hf-file")
        path = self._take("-m", "--model")
        url = self._take("-mu", "--model-url")
        draft_path = self._take(*dialects.DRAFT_PATH_FLAGS)
        draft_hub_source = self._take(*dialects.DRAFT_HUB_FLAGS)
        projector_path = self._take("-mm", "--mmproj")
        projector_url = self._take("-mmu", "--mmproj-url")
        refuses_projector = self._take("--no-mmproj", "--no-mmproj-auto") is not None

        repository = hub_source.partition(":")[0]
        if hub_source and not (refuses_projector or projector_path or projector_url):
            self.notes.append(f"If the model can see, add `mmproj: hf:{repository}`.")

        sources = {}
        if hub_source:
            sources["model"] = f"hf:{repository}/{hub_file}" if hub_file else f"hf:{hub_source}"
        elif url:
            sources["model"] = url
        elif path:
            sources["model"] = self._on_host(path)
        else:
            sources["model"] = "CHANGE-ME"
            self.notes.append(
                "The command names no model that can be told. Put yours in place of CHANGE-ME."
            )

        if draft_hub_source:
            sources["draft"] = f"hf:{draft_hub_source}"
        elif draft_path:
            sources["draft"] = self._on_host(draft_path)

        if projector_url:
            sources["mmproj"] = projector_url
        elif projector_path:
            sources["mmproj"] = self._on_host(projector_path)
        return sources

    def address(self, has_key: bool) -> dict[str, Any]:
        """The keys `listen`, `port` and `api_key`."""
        listen = self._take("--host") or "localhost"
        port = self._take("--port") or str(USUAL_PORT)
        listen, port = self._as_published(listen, port)
        address = self._ip_address(listen)
        block = {"listen": str(address), "port": port}
        if has_key:
            block["api_key"] = "true"
        elif address.is_loopback and self.invocation.front:
            pass  # clients come by the door
        elif address.is_loopback:
            self.notes.append(
                "The command has no API key, and the server has none while it listens on loopback."
            )
        else:
            block["api_key"] = "false"
            self.notes.append(
                "Warning: the command has no API key, so whoever can reach the port can use the "
                "server. It stays so, for its clients to keep working; `api_key: true` closes it."
            )
        return block

    def settings(self, engine: str) -> dict[str, Any]:
        """The settings that the remaining flags stand for, and `args` for those that have none."""
        groups = [self._with_file_on_host(group) for group in self.groups]
        names = [field.name for field in fields(ServerSpec)]
        if not _speculation_fits_settings(engine, groups):
            names = [name for name in names if name not in SPECULATION_SETTINGS]
        jinja_by_default = engine != dialects.IK
        server = ServerSpec(model=(), jinja=jinja_by_default, args=flags.words_of(groups))
        server = flags.lifted(server, only=names)
        if any(", " in rule for rule in server.override_tensors):
            self.notes.append(
                "`override_tensors` has a space after a comma, "
                "which the engine takes as part of the pattern."
            )
        return _changed_settings(server)

    def _take(self, *spellings: str) -> str | None:
        """Remove a flag and return its last value: empty if it has none, None if it is absent."""
        taken = [group for group in self.groups if group[0] in spellings]
        self.groups = [group for group in self.groups if group[0] not in spellings]
        value = None
        for _flag, *words in taken:
            value = words[0] if words else ""
            if stray := words[1:]:
                self.notes.append(f"`{' '.join(stray)}` is left out, since it belongs to no flag.")
        return value

    def _as_published(self, listen: str, port: str) -> tuple[str, str]:
        """The address and port outside the container, if a mapping publishes the server's."""
        for mapping in self.invocation.ports:
            *outside, inside = mapping.removesuffix("/tcp").rsplit(":", 2)
            if inside == port and outside and outside[-1].isdecimal():
                address = outside[0].strip("[]") if len(outside) > 1 else "0.0.0.0"
                return address, outside[-1]
            self.notes.append(f"The port mapping {mapping} is left out.")
        return listen, port

    def _ip_address(self, listen: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
        if listen == "localhost":
            return LOOPBACK
        try:
            return ipaddress.ip_address(listen)
        except ValueError:
            self.notes.append(
                f"`--host {listen}` is no IP address, so the server listens on {LOOPBACK}."
            )
            return LOOPBACK

    def _with_file_on_host(self, group: Spelling) -> Spelling:
        """Give the path on the host, where a flag that has no setting names a file."""
        if flags.setting_of(group) or len(group) != 2 or not FILE_VALUE.fullmatch(group[1]):
            return group
        flag, path = group
        path = self._on_host(path)
        self.notes.append(
            "The server's sandbox hides home folders and /tmp, "
            f"and {flag} needs a full path outside them."
        )
        return (flag, path)

    def _on_host(self, path: str) -> str:
        """The full path on the host of a file that the command names, or CHANGE-ME."""
        path = _outside_container(path, self.invocation.volumes)
        if WINDOWS_DRIVE.match(path):
            path = UNKNOWN + path
        if not path.startswith("~"):
            path = posixpath.join(self.invocation.folder or "", path)
        if UNKNOWN in path:
            self.notes.append(f"The path {path} is not known. Put it in place of CHANGE-ME.")
            return "CHANGE-ME"
        if path.startswith(("/", "~/")):
            return posixpath.normpath(path)
        self.notes.append(
            f"The path {path} is relative. It is taken to start from the login's home folder."
        )
        return f"~/{posixpath.normpath(path)}"


def _outside_container(path: str, volumes: list[str]) -> str:
    """Follow a path out through the first volume that holds it."""
    for volume in volumes:
        if ":" not in volume:
            continue
        outside, inside, *_options = volume.split(":")
        inside = inside.rstrip("/")
        if f"{path}/".startswith(f"{inside}/"):
            if VOLUME_NAME.fullmatch(outside):  # only the runtime knows where it keeps this
                outside = UNKNOWN + outside
            return outside.rstrip("/") + path.removeprefix(inside)
    return path


def _speculation_fits_settings(engine: str, groups: list[Spelling]) -> bool:
    if engine == dialects.IK:
        return True
    types = [group[1:] for group in groups if group[0] == "--spec-type"]
    return len(types) == 1 and types[0] in EXPRESSIBLE_SPEC_TYPES


def _changed_settings(server: ServerSpec) -> dict[str, Any]:
    """The settings that differ from their defaults, as texts and lists."""
    changed = {}
    for name, default in vars(ServerSpec(model=())).items():
        value = getattr(server, name)
        if value != default:
            changed[name] = value if isinstance(value, tuple | str) else str(value).lower()
    return changed
