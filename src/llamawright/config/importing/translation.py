"""From one invocation to a server's block in a host file. Whatever is not carried over gets a note."""

import ipaddress
import posixpath
import re
import shlex
from dataclasses import dataclass, field, fields
from typing import Any

from llamawright.agent.engines import flags
from llamawright.agent.engines.engine import Spelling
from llamawright.agent.spec import ServerSpec
from llamawright.config.consistency import UNSUPPORTED_FLAGS
from llamawright.config.importing import dialects, variables
from llamawright.config.importing.invocation import Invocation
from llamawright.config.importing.words import UNKNOWN

KEY_FLAGS, TOKEN_FLAGS = ("--api-key", "--api-key-file"), ("-hft", "--hf-token")
BACKEND_SIGNS = {"vulkan": "vulkan", "hip": r"rocm|\bhip_|\bhsa_", "cuda": "cuda"}
FILE_VALUE = re.compile(r"(~|\.\.?)?/.*|.*\.(gguf|jinja2?|json|txt|gbnf)", re.DOTALL)


@dataclass
class Imported:
    engine: str
    args: list[str]
    notes: list[str]
    backend: str = "cpu"
    block: dict[str, Any] = field(default_factory=dict)  # as it is to be written


def translate(invocation: Invocation, engine: str | None = None) -> Imported:
    notes = list(invocation.notes)
    environment, groups = variables.sorted_out(invocation.environment, notes)
    given = [(flags.name_of(group), *group[1:]) for group in flags.by_flag(_with_values_apart(invocation.args))]
    given = [part for group in given for part in _unknown_words_apart(group)]
    groups = [group for group in groups if not _is_overridden(group, given)] + given
    has_key = any(group[0] in KEY_FLAGS for group in groups) or "LLAMA_API_KEY" in invocation.environment
    if invocation.has_environment_file:
        notes.append("Its environment file is not read. Carry over any LLAMA_ARG_* variable in it by hand.")
        notes += ["That file may hold an API key, so the server gets one. If yours has none: `api_key: false`."] * (
            not has_key
        )
        has_key = True
    groups = [group for group in groups if _can_be_kept(group, notes)]
    engine = engine or dialects.engine_of(invocation.origin, groups)
    groups = dialects.as_spelt_today(engine, groups, notes)
    imported = Imported(engine, list(flags.words_of(groups)), notes)

    reading = _Reading(invocation, groups, notes)
    imported.block = reading.models() | reading.address(has_key)
    imported.block |= reading.settings(engine)
    if UNKNOWN in "".join(invocation.wrapper):
        notes.append(f"`{' '.join(invocation.wrapper)}` is left out, since the value in it is not known.")
    elif invocation.wrapper:
        imported.block["wrapper"] = invocation.wrapper
        notes.append(f"`{shlex.join(invocation.wrapper)}` is carried over as `wrapper`; check that it suits the host.")
    if environment:
        notes.append(f"{', '.join(environment)} is carried over in `environment`.")
    imported.block |= {k: v for k, v in (("environment", environment), ("idle_unload", invocation.idle_seconds)) if v}
    imported.backend = _backend(invocation, imported)
    imported.notes = [note.replace(UNKNOWN, "") for note in dict.fromkeys(notes)]
    return imported


def _with_values_apart(args: list[str]) -> list[str]:
    words = []
    for before, word in zip(["", *args], args, strict=False):
        joined = re.match(r"--[a-z][\w-]*=", word) and before not in flags.WITH_A_VALUE
        words += word.split("=", 1) if joined else [word]
    return words


def _unknown_words_apart(group: Spelling) -> list[Spelling]:
    """As in `-c 4096 "$@"`, where the flag has all that it needs before them."""
    has_no_value = group[0] in flags.SWITCHES or "".join(group[1:2]) in (f"{UNKNOWN}$@", f"{UNKNOWN}$*")
    for at in range(1 if has_no_value else 2, len(group)):
        if group[at].startswith(UNKNOWN):
            return [group[:at], group[at:]]
    return [group]


def _is_overridden(group: Spelling, given: list[Spelling]) -> bool:
    return any((flags.setting_of(each) or each[0]) == (flags.setting_of(group) or group[0]) for each in given)


def _can_be_kept(group: Spelling, notes: list[str]) -> bool:
    text = " ".join(group)
    if group[0] in KEY_FLAGS:
        notes.append(f"{group[0]} is not copied. The server gets a new key, or keeps yours if it takes over from it.")
    elif group[0] in TOKEN_FLAGS:
        notes.append(f"{group[0]} is not copied: set $HF_TOKEN, or `hf_token`.")
    elif UNKNOWN in text:
        notes.append(f"`{text}` is left out, since the value in it is not known.")
    elif group[0] in UNSUPPORTED_FLAGS:
        notes.append(f"`{text}` is left out: put a reverse proxy in front of the server for that.")
    elif not group[0].startswith("-"):
        notes.append(f"`{text}` is left out, since it belongs to no flag.")
    else:
        return True
    return False


def _backend(invocation: Invocation, imported: Imported) -> str:
    signs = " ".join([invocation.origin, *invocation.environment, *imported.block.get("override_tensors", ())])
    named = next((name for name, sign in BACKEND_SIGNS.items() if re.search(sign, signs, re.IGNORECASE)), None)
    layers = imported.block.keys() & {"gpu_layers", "cpu_moe_layers", "override_tensors"}
    return "cpu" if imported.block.get("gpu_layers") == "0" else named or ("auto" if layers else "cpu")


@dataclass
class _Reading:
    """Each method takes the flags that it understands out of `groups`."""

    invocation: Invocation
    groups: list[Spelling]
    notes: list[str]

    def models(self) -> dict[str, Any]:
        repository, file = self._take("-hf", "-hfr", "--hf-repo"), self._take("-hff", "--hf-file")
        path, url = self._take("-m", "--model"), self._take("-mu", "--model-url")
        hub = repository and (f"hf:{repository.partition(':')[0]}/{file}" if file else f"hf:{repository}")
        draft_path, draft_repository = self._take(*dialects.DRAFT_FLAGS[:3]), self._take(*dialects.DRAFT_FLAGS[3:])
        projector, projector_url = self._take("-mm", "--mmproj"), self._take("-mmu", "--mmproj-url")
        blind = self._take("--no-mmproj", "--no-mmproj-auto") is not None
        if repository and not (blind or projector or projector_url):
            self.notes.append(f"If the model can see, add `mmproj: hf:{repository.partition(':')[0]}`.")
        if not (hub or url or path):
            self.notes.append("The command names no model that can be told. Put yours in place of CHANGE-ME.")
        sources = {
            "model": hub or url or (self._on_host(path) if path else "CHANGE-ME"),
            "draft": f"hf:{draft_repository}" if draft_repository else draft_path and self._on_host(draft_path),
            "mmproj": projector_url or (projector and self._on_host(projector)),
        }
        return {role: source for role, source in sources.items() if source}

    def address(self, has_key: bool) -> dict[str, Any]:
        listen, port = self._take("--host") or "localhost", self._take("--port") or "8080"
        for mapping in self.invocation.ports:
            *outside, inside = mapping.removesuffix("/tcp").rsplit(":", 2)
            if inside == port and outside and outside[-1].isdecimal():
                listen, port = outside[0].strip("[]") if len(outside) > 1 else "0.0.0.0", outside[-1]
                break
            self.notes.append(f"The port mapping {mapping} is left out.")
        try:
            address = ipaddress.ip_address("127.0.0.1" if listen == "localhost" else listen)
        except ValueError:
            self.notes.append(f"`--host {listen}` is no IP address, so the server listens on 127.0.0.1.")
            address = ipaddress.ip_address("127.0.0.1")
        if not has_key and not address.is_loopback:
            self.notes.append(
                "Warning: the command has no API key, so whoever can reach the port can use the server. "
                "It stays so, for its clients to keep working; `api_key: true` closes it."
            )
        elif not has_key:
            self.notes.append("The command has no API key, and the server has none while it listens on loopback.")
        stated = {"api_key": str(has_key).lower()} if has_key or not address.is_loopback else {}
        return {"listen": str(address), "port": port} | stated

    def settings(self, engine: str) -> dict[str, Any]:
        for number, group in enumerate(self.groups):
            if not flags.setting_of(group) and len(group) == 2 and FILE_VALUE.fullmatch(group[1]):
                self.groups[number] = (group[0], self._on_host(group[1]))
                self.notes.append(
                    f"The server's sandbox hides home folders and /tmp, and {group[0]} needs a full path outside them."
                )
        # llama.cpp's own n-gram flags say more than our settings do, and its lengths do nothing without a type.
        kinds = [group[1:] for group in self.groups if group[0] == "--spec-type"]
        exact = engine == dialects.IK or kinds in ([("draft-mtp",)], [("draft-simple",)], [("none",)])
        names = [each.name for each in fields(ServerSpec) if exact or each.name not in flags.FAMILIES[0]]
        blank = ServerSpec(model=(), jinja=engine != dialects.IK, args=flags.words_of(self.groups))
        server, usual = flags.lifted(blank, names), ServerSpec(model=())
        if any(", " in rule for rule in server.override_tensors):
            self.notes.append(
                "`override_tensors` has a space after a comma, which the engine takes as part of the pattern."
            )
        chosen = {key: getattr(server, key) for key in vars(usual) if getattr(server, key) != getattr(usual, key)}
        return {key: v if isinstance(v, tuple | str) else str(v).lower() for key, v in chosen.items()}

    def _take(self, *spellings: str) -> str | None:
        taken = [group for group in self.groups if group[0] in spellings]
        self.groups = [group for group in self.groups if group not in taken]
        for group in (group for group in taken if len(group) > 2):
            self.notes.append(f"`{' '.join(group[2:])}` is left out, since it belongs to no flag.")
        return "".join(taken[-1][1:2]) if taken else None

    def _on_host(self, path: str) -> str:
        for outside, inside, *_ in (volume.split(":") for volume in self.invocation.volumes if ":" in volume):
            if f"{path}/".startswith(f"{inside.rstrip('/')}/"):
                named = UNKNOWN * bool(re.fullmatch(r"\w[\w.-]*", outside))  # a volume, which the runtime keeps
                path = named + outside.rstrip("/") + path.removeprefix(inside.rstrip("/"))
                break
        if re.match(r"[A-Za-z]:/", path):
            path = UNKNOWN + path  # on Windows
        path = path if path.startswith("~") else posixpath.join(self.invocation.folder or "", path)
        if UNKNOWN in path:
            self.notes.append(f"The path {path} is not known. Put it in place of CHANGE-ME.")
            return "CHANGE-ME"
        if not path.startswith(("/", "~/")):
            self.notes.append(f"The path {path} is relative. It is taken to start from the login's home folder.")
        return posixpath.normpath(path) if path.startswith(("/", "~/")) else f"~/{posixpath.normpath(path)}"
