"""The rules of a host file that no single value's declaration can state."""

import ipaddress
import json
import re
from pathlib import Path
from urllib.parse import urlsplit

from llamawright.agent.builds.pip import REQUIREMENT
from llamawright.agent.measure.profiles import PROFILES
from llamawright.agent.models.reference import BLOB, kind_of, parse_hub, parts_of
from llamawright.agent.spec import (
    ROLES,
    SEPARATE_HEADS,
    EngineSource,
    EngineSpec,
    ModelSource,
    ServerSpec,
    WorkloadSpec,
)
from llamawright.agent.spec.addresses import addresses_of
from llamawright.config.document import Document, Where, nearest
from llamawright.config.door_rules import check_door
from llamawright.config.host_file import HostFile
from llamawright.config.layers import PLACES
from llamawright.config.model_names import FOR_OLLAMA, is_an_ollama_tag
from llamawright.config.proxmox_rules import check_proxmox
from llamawright.config.scalars import parses
from llamawright.config.secret import Secret
from llamawright.config.workload import NAMED_WORKLOADS

OWNED_FLAGS = {
    **dict.fromkeys(("-m", "--model", "-hf", "-hfr", "--hf-repo", "-mu", "--model-url"), "model"),
    **dict.fromkeys(("-md", "--model-draft", "--spec-draft-model"), "draft"),
    **dict.fromkeys(("--api-key", "--api-key-file"), "api_key"),
    **dict.fromkeys(("-hft", "--hf-token"), "hf_token"),
    "--host": "listen",
    "--port": "port",
}
UNSUPPORTED_FLAGS = ("--ssl-key-file", "--ssl-cert-file", "--api-prefix")
ARCHIVE = re.compile(r"\.(tar(\.\w+)?|tgz|zip)$")
UNPROTECTED = re.compile(r"(?i)(http|ftp|git)://(?!(localhost|127[.\d]+|\[::1\])(:\d+)?(/|$))")
IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
SERVER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")
BREAKS_CMAKE = re.compile(r"""[$;#:"'\\|]""")
FLAG_JOINED_TO_VALUE = re.compile(r"--?[a-z][\w-]*[ =]")


def check(host: HostFile, document: Document) -> None:
    """Raise BadInput with every rule that the host file breaks."""
    _check_place(host, document)
    if host.root:
        _check_root(host.root, document)
    _check_schedule(host.rebuild.schedule, document)
    if host.proxmox:
        check_proxmox(host.proxmox, document)
    for where, engine in _engine_sources(host).items():
        _check_source(engine, where, document)
    for where, model in _model_sources(host).items():
        _check_model(model, where, document)
    _check_cmake(host.engine, document)
    _check_servers(host, document)
    _check_ports(host, document)
    check_door(host, document)
    _check_gate(host, document)
    _check_notifiers(host, document)
    _check_secrets(host, document)
    if not host.trust_http:
        _check_downloads(host, document)
    document.raise_problems()


def _check_place(host: HostFile, document: Document) -> None:
    places = [place for place in PLACES if getattr(host, place)]
    fix = "Give one of `local: true`, `ssh: user@address` or `proxmox:`."
    if not places:
        document.complain((), "nothing says where the host is.", fix)
    elif len(places) > 1:
        document.complain((places[-1],), f"{' and '.join(places)} are both set.", fix)


def _check_root(root: str, document: Document) -> None:
    if not root.startswith(("/", "~/")) or not root.isprintable():
        document.complain(("root",), f"{root!r} is not an absolute path.", "Start it with / or ~/.")
    elif character := BREAKS_CMAKE.search(root):
        cause = f"CMake cannot build under a path with {character[0]} in it."
        document.complain(("root",), cause, "Choose another.")


def _check_schedule(schedule: str, document: Document) -> None:
    if not schedule.isprintable() or re.search(r"[%\\]", schedule):
        fix = "For example: Sun *-*-1..7 04:00"
        document.complain(("rebuild", "schedule"), "this is not a calendar.", fix)


def _check_url(url: str, where: Where, document: Document) -> None:
    if not parses(lambda text: urlsplit(text).port, url):
        document.complain(where, "this is not a URL.", "Correct its host and port.")
    elif "@" in urlsplit(url).netloc:
        cause = "a login in a URL would show in logs and process lists."
        document.complain(where, cause, "Remove it.")


def is_unprotected(url: str) -> bool:
    """Whether somebody on the network could change what is fetched from there."""
    return bool(UNPROTECTED.match(url))


def _check_downloads(host: HostFile, document: Document) -> None:
    """A checksum that comes by the same way as the file proves nothing, so it must be given."""

    def require_tls(url: str | None, where: Where, checksum: str = "") -> None:
        if url and is_unprotected(url):
            fix = f"Use https, or give its `{checksum}`." if checksum else "Use https."
            fix += " If you trust the whole network, set `trust_http: true`."
            document.complain(where, "anybody on the way could change what this fetches.", fix)

    require_tls(host.hf_endpoint, ("hf_endpoint",))
    require_tls(host.engine.releases, ("engine", "releases"))
    if host.proxmox and not host.proxmox.image_checksum:
        require_tls(host.proxmox.image_url, ("proxmox", "image_url"), "image_checksum")
    for where, engine in _engine_sources(host).items():
        if not (engine.sha256 or ARCHIVE.search(engine.source or "")):  # which must have one
            require_tls(engine.source, (*where, "source"))
    for where, model in _model_sources(host).items():
        if not model.sha256:
            require_tls(model.source, where, "sha256")


def _engine_sources(host: HostFile) -> dict[Where, EngineSource]:
    sources: dict[Where, EngineSource] = {
        ("servers", name, "engine"): server.engine
        for name, server in host.servers.items()
        if server.engine
    }
    return {("engine",): host.engine, ("engine", "other"): host.engine.other, **sources}


def _model_sources(host: HostFile) -> dict[Where, ModelSource]:
    return {
        ("servers", name, role, index): source
        for name, server in host.servers.items()
        for role in ROLES
        for index, source in enumerate(getattr(server, role))
    }


def _check_source(engine: EngineSource, block: Where, document: Document) -> None:
    def complain(key: str, cause: str, fix: str) -> None:
        document.complain((*block, key), cause, fix)

    source = engine.source or ""
    if source.startswith(("http://", "https://")):
        _check_url(source, (*block, "source"), document)
    if source.startswith("-") or not source.isprintable():
        fix = "Give a git URL, a folder or an archive."
        complain("source", f"{source!r} is not a source.", fix)
    is_archive = REQUIREMENT.fullmatch(source) or ARCHIVE.search(source)
    if is_archive and not engine.sha256:
        complain("source", "an archive needs its checksum.", "Add `sha256:` beside it.")
    if engine.sha256 and not source:
        complain("sha256", "only an archive has a checksum.", "To pin a commit, use `ref`.")
    if engine.sha256 and engine.ref:
        complain("ref", "an archive has no branches or tags.", "Remove `ref`.")


def _check_cmake(engine: EngineSpec, document: Document) -> None:
    for name in engine.cmake:
        if not IDENTIFIER.fullmatch(name):
            where = ("engine", "cmake", name)
            document.complain(where, "this is not an option's name.", "Write it without -D.")


def _check_servers(host: HostFile, document: Document) -> None:
    if not host.servers:
        document.complain(("servers",), "there is no server.", "Add one, with its `model`.")
    for name, server in host.servers.items():
        where = ("servers", name)
        if not SERVER_NAME.fullmatch(name):
            fix = "Use letters, digits, - and _."
            document.complain(where, "this name cannot be part of a unit's.", fix)
        _check_settings(server, where, document)
        _check_workload(server, (*where, "workload"), document)
        _check_args(server.args, (*where, "args"), document)
        _check_environment(server, (*where, "environment"), document)


def _check_ports(host: HostFile, document: Document) -> None:
    owners = {host.door.port: "door"} if host.door else {}
    for name, server in host.servers_as_placed().items():
        if server.port in owners:
            cause = f"`{owners[server.port].strip()}` has port {server.port}."
            document.complain(("servers", name, "port"), cause, "Choose another.")
            continue
        owners[server.port] = name
        if server.behind_door:
            inner_port = addresses_of(server).process.port
            if inner_port in owners:
                cause = f"the port {inner_port} behind it is taken."
                key = "idle_unload" if server.idle_unload else "port"
                document.complain(("servers", name, key), cause, "Set `inner_port`.")
            else:
                owners[inner_port] = name


def _check_settings(server: ServerSpec, block: Where, document: Document) -> None:
    def complain(key: str, cause: str, fix: str) -> None:
        document.complain((*block, key), cause, fix)

    if not server.model:
        complain("model", "the list is empty.", "Give at least one source.")
    if not parses(ipaddress.ip_address, server.listen):
        complain("listen", f"`{server.listen}` is not an IP address.", "Try 127.0.0.1 or 0.0.0.0.")
    kwargs = server.chat_template_kwargs
    if kwargs is not None and not _is_json_object(kwargs):
        fix = """Write '{"key": true}'."""
        complain("chat_template_kwargs", "this is not a JSON object.", fix)
    if server.speculation in ("draft", *SEPARATE_HEADS) and not server.draft:
        complain("speculation", f"`{server.speculation}` needs a draft model.", "Add `draft:`.")


def _check_workload(server: ServerSpec, where: Where, document: Document) -> None:
    if server.workload is None:
        return
    if server.kind != "chat":
        document.complain(where, "only a chat server can be tuned.", "Remove it.")
    path = Path(server.workload.requests)
    if server.workload.requests not in NAMED_WORKLOADS and not path.suffix and not path.exists():
        document.complain(where, "this is no profile, and no file.", nearest(path.name, PROFILES))
    if server.workload.skip == WorkloadSpec.skip:
        return
    from llamawright.agent.tuning.levers import LEVER_NAMES  # slow to import, for every command

    for index, lever in enumerate(server.workload.skip):
        if lever not in LEVER_NAMES:
            cause = f"tuning varies nothing called `{lever}`."
            document.complain((*where, "skip", index), cause, nearest(lever, LEVER_NAMES))


def _check_args(args: tuple[str, ...], block: Where, document: Document) -> None:
    for index, word in enumerate(args):
        where = (*block, index)
        flag = word.partition("=")[0].replace("_", "-")
        may_be_a_value = index > 0 and args[index - 1].startswith("-")
        if flag in OWNED_FLAGS:
            fix = f"Use the setting `{OWNED_FLAGS[flag]}`."
            document.complain(where, f"{flag} cannot be given here.", fix)
        elif flag in UNSUPPORTED_FLAGS:
            fix = "Use a reverse proxy for that."
            document.complain(where, f"with {flag} the server could not be checked.", fix)
        elif FLAG_JOINED_TO_VALUE.match(word) and not may_be_a_value:
            fix = 'Write them as ["--top-k", "40"].'
            document.complain(where, "a flag and its value are separate items.", fix)


def _check_environment(server: ServerSpec, block: Where, document: Document) -> None:
    for name in server.environment:
        if not IDENTIFIER.fullmatch(name) or name.startswith(("LLAMA_ARG_", "LLAMA_API_KEY")):
            document.complain((*block, name), "this cannot be set.", "Use a setting or `args`.")


def _check_model(model: ModelSource, where: Where, document: Document) -> None:
    kind = kind_of(model.source)
    if is_an_ollama_tag(model.source):
        document.complain(where, f"`{model.source}` is not a source.", FOR_OLLAMA)
    elif kind == "url":
        _check_url(model.source, where, document)
    elif kind == "hub" and not parse_hub(model.source):
        fix = "Write hf:OWNER/REPO:QUANT or hf:OWNER/REPO/FILE."
        document.complain(where, f"`{model.source}` is incomplete.", fix)
    elif kind == "path" and not model.source.startswith(("/", "~/")):
        fix = (
            "Start a path on the host with / or ~/, a file here with upload:, "
            "and a repository with hf:."
        )
        document.complain(where, f"`{model.source}` is not a source.", fix)
    if model.keep_as:
        _check_keeping(model, (*where, "keep_as"), document)


def _check_keeping(model: ModelSource, where: Where, document: Document) -> None:
    if kind_of(model.source) != "path":
        document.complain(where, "the host keeps what it fetches in any case.", "Remove it.")
    elif len(parts_of(model.source)) > 1 or len(parts_of(str(model.keep_as))) > 1:
        document.complain(where, "this is for a model in one file.", "Remove it.")
    elif len(model.sha256) != 1 and (model.sha256 or not BLOB.fullmatch(model.source)):
        document.complain(where, "this needs the file's checksum.", "Add `sha256:` beside it.")


def _check_gate(host: HostFile, document: Document) -> None:
    for index, gate_check in enumerate(host.gate.checks):
        where = ("gate", "checks", index)
        if not parses(re.compile, gate_check.expect):
            fix = r"Put \ before ( [ * + and ?."
            document.complain((*where, "expect"), "this is not a regular expression.", fix)
        if gate_check.server is not None and gate_check.server not in host.servers:
            fix = nearest(gate_check.server, host.servers)
            document.complain((*where, "server"), "there is no such server.", fix)


def _check_notifiers(host: HostFile, document: Document) -> None:
    for index, notify in enumerate(host.notify):
        where = ("notify", index)
        if notify.type == "command":
            if not notify.command:
                document.complain(where, "the type command needs `command`.", "Add it.")
        elif not (notify.url or notify.url_from):
            document.complain(where, f"the type {notify.type} needs `url`.", "Add it.")


def _check_secrets(host: HostFile, document: Document) -> None:
    secrets: dict[Where, Secret | None] = {
        ("hf_token",): host.hf_token,
        ("sudo_password",): host.sudo_password,
    }
    for name, given in host.server_keys.items():
        secrets["servers", name, "api_key"] = given
    if host.proxmox:
        secrets["proxmox", "token_secret"] = host.proxmox.token_secret
    for index, notify in enumerate(host.notify):
        secrets["notify", index, "url_from"] = notify.url_from
        secrets["notify", index, "token"] = notify.token
    if host.door:
        for index, key in enumerate(host.door.keys):
            if key.is_generated:
                continue
            secrets["door", "keys", index] = key
        for name, remote in host.door.remotes.items():
            secrets["door", "remotes", name, "api_key"] = remote.api_key
    for where, secret in secrets.items():
        if secret is None:
            continue
        places = [place for place in (secret.env, secret.file, secret.command) if place is not None]
        if len(places) != 1:
            fix = "Give one of `env`, `file` or `command`."
            document.complain(where, "a secret has exactly one place.", fix)


def _is_json_object(text: str) -> bool:
    return parses(json.loads, text) and isinstance(json.loads(text), dict)
