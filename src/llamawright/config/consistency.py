"""The rules of a host file that no single value's declaration can state."""

import ipaddress
import json
import re
from collections.abc import Callable
from urllib.parse import urlsplit

from llamawright.agent.addresses import addresses_of
from llamawright.agent.builds.pip import REQUIREMENT
from llamawright.agent.models.reference import kind_of, parse_hub
from llamawright.agent.spec import ROLES, EngineSource, EngineSpec, ModelSource, ServerSpec
from llamawright.config.document import Document, Where, nearest
from llamawright.config.host_file import HostFile
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.config.secret import Secret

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
WORD = r"[A-Za-z_]\w*"


def check(host: HostFile, document: Document) -> None:
    ways = [way for way in ("local", "ssh", "proxmox") if getattr(host, way)]
    if len(ways) != 1:
        cause = f"{' and '.join(ways)} are both set." if ways else "nothing says where the host is."
        document.complain(
            tuple(ways[-1:]), cause, "Give one of `local: true`, `ssh: user@address` or `proxmox:`."
        )
    if host.root and (not host.root.startswith(("/", "~/")) or not host.root.isprintable()):
        document.complain(
            ("root",), f"{host.root!r} is not an absolute path.", "Start it with / or ~/."
        )
    elif host.root and (awkward := re.search(r"""[$;#:"'\\|]""", host.root)):
        document.complain(
            ("root",),
            f"CMake cannot build under a path with {awkward[0]} in it.",
            "Choose another.",
        )
    if not host.rebuild.schedule.isprintable() or re.search(r"[%\\]", host.rebuild.schedule):
        document.complain(
            ("rebuild", "schedule"), "this is not a calendar.", "For example: Sun *-*-1..7 04:00"
        )
    if host.proxmox:
        _check_vm(host.proxmox, document)
    _check_source(host.engine, ("engine",), document)
    _check_source(host.engine.other, ("engine", "other"), document)
    _check_cmake(host.engine, document)
    _check_servers(host, document)
    _check_gate(host, document)
    _check_secrets_and_notifiers(host, document)
    document.raise_problems()


def _parses(parser: Callable[[str], object], text: str) -> bool:
    try:
        parser(text)
    except (ValueError, re.error, RecursionError):
        return False
    return True


def _check_vm(vm: ProxmoxSpec, document: Document) -> None:
    def complain(key: str, cause: str, fix: str) -> None:
        document.complain(("proxmox", key), cause, fix)

    if vm.adopt and (not vm.vmid or vm.template):
        complain(
            "adopt",
            "an adopted VM has a `vmid`, and no `template`.",
            "Give the id of the VM that you have.",
        )
    if vm.cores and vm.sockets and vm.cores % vm.sockets:
        complain(
            "sockets",
            f"{vm.cores} cores cannot be shared equally among them.",
            "Change one of the two.",
        )
    if vm.address is None:
        if not vm.adopt:
            complain(
                "address",
                "this is required.",
                "Give the new VM's address, such as 10.0.0.5/24, or `dhcp`.",
            )
    elif vm.address == "dhcp":
        may_have_agent = vm.adopt or vm.template or vm.image_url or vm.vendor_data
        if vm.gateway or not (vm.hostname or may_have_agent):
            fix = "Name where the VM will answer: a stock image has no guest agent to tell it."
            complain("address", "`dhcp` needs `hostname`, and no `gateway`.", fix)
    elif "/" not in vm.address or not _parses(ipaddress.ip_interface, vm.address):
        complain(
            "address",
            f"`{vm.address}` is not an address with a prefix length.",
            "For example: 10.0.0.5/24",
        )
    elif vm.gateway and (
        not _parses(ipaddress.ip_address, vm.gateway) or (":" in vm.gateway) != (":" in vm.address)
    ):
        complain(
            "gateway",
            f"`{vm.gateway}` is not an address of the same kind.",
            "For example: 10.0.0.1",
        )
    for server in vm.nameservers:
        if not _parses(ipaddress.ip_address, server):
            complain("nameservers", f"`{server}` is not an IP address.", "For example: 10.0.0.1")


def _check_url(url: str, where: Where, document: Document) -> None:
    if not _parses(lambda text: urlsplit(text).port, url):
        document.complain(where, "this is not a URL.", "Correct its host and port.")
    elif "@" in urlsplit(url).netloc:
        document.complain(
            where, "a login in a URL would show in logs and process lists.", "Remove it."
        )


def _check_source(engine: EngineSource, block: Where, document: Document) -> None:
    source, where = engine.source or "", (*block, "source")
    if source.startswith(("http://", "https://")):
        _check_url(source, where, document)
    if source.startswith("-") or not source.isprintable():
        document.complain(
            where, f"{source!r} is not a source.", "Give a git URL, a folder or an archive."
        )
    if (REQUIREMENT.fullmatch(source) or ARCHIVE.search(source)) and not engine.sha256:
        document.complain(where, "an archive needs its checksum.", "Add `sha256:` beside it.")
    if engine.sha256 and not source:
        document.complain(
            (*block, "sha256"), "only an archive has a checksum.", "To pin a commit, use `ref`."
        )
    if engine.sha256 and engine.ref:
        document.complain((*block, "ref"), "an archive has no branches or tags.", "Remove `ref`.")


def _check_cmake(engine: EngineSpec, document: Document) -> None:
    for name in engine.cmake:
        if not re.fullmatch(WORD, name):
            document.complain(
                ("engine", "cmake", name), "this is not an option's name.", "Write it without -D."
            )


def _check_servers(host: HostFile, document: Document) -> None:
    if not host.servers:
        document.complain(("servers",), "there is no server.", "Add one, with its `model`.")
    ports: dict[int, str] = {}
    for name, server in host.servers.items():
        where = ("servers", name)
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", name):
            document.complain(
                where, "this name cannot be part of a unit's.", "Use letters, digits, - and _."
            )
        if ports.setdefault(server.port, name) != name:
            document.complain(
                (*where, "port"),
                f"`{ports[server.port].strip()}` has port {server.port}.",
                "Choose another.",
            )
        elif (
            server.idle_unload
            and ports.setdefault(inner := addresses_of(server).process.port, f"{name} ")
            != f"{name} "
        ):
            document.complain(
                (*where, "idle_unload"),
                f"the port {inner} behind it is taken.",
                "Set `inner_port`.",
            )
        if server.engine:
            _check_source(server.engine, (*where, "engine"), document)
        if not server.model:
            document.complain((*where, "model"), "the list is empty.", "Give at least one source.")
        for key in ROLES:
            for index, source in enumerate(getattr(server, key)):
                _check_model(source, (*where, key, index), document)
        _check_server(server, where, document)


def _check_server(server: ServerSpec, where: Where, document: Document) -> None:
    if not _parses(ipaddress.ip_address, server.listen):
        document.complain(
            (*where, "listen"),
            f"`{server.listen}` is not an IP address.",
            "Try 127.0.0.1 or 0.0.0.0.",
        )
    kwargs = server.chat_template_kwargs
    if kwargs is not None and not (
        _parses(json.loads, kwargs) and isinstance(json.loads(kwargs), dict)
    ):
        document.complain(
            (*where, "chat_template_kwargs"),
            "this is not a JSON object.",
            """Write '{"key": true}'.""",
        )
    if server.speculation == "draft" and not server.draft:
        document.complain((*where, "speculation"), "`draft` needs a draft model.", "Add `draft:`.")
    for index, word in enumerate(server.args):
        at, flag = (*where, "args", index), word.partition("=")[0].replace("_", "-")
        if flag in OWNED_FLAGS:
            document.complain(
                at, f"{flag} cannot be given here.", f"Use the setting `{OWNED_FLAGS[flag]}`."
            )
        elif flag in UNSUPPORTED_FLAGS:
            document.complain(
                at, f"with {flag} the server could not be checked.", "Use a reverse proxy for that."
            )
        elif re.match(r"--?[a-z][\w-]*[ =]", word) and (
            index == 0 or not server.args[index - 1].startswith("-")
        ):
            document.complain(
                at, "a flag and its value are separate items.", 'Write them as ["--top-k", "40"].'
            )
    for name in server.environment:
        if not re.fullmatch(WORD, name) or name.startswith(("LLAMA_ARG_", "LLAMA_API_KEY")):
            document.complain(
                (*where, "environment", name), "this cannot be set.", "Use a setting or `args`."
            )


def _check_model(model: ModelSource, where: Where, document: Document) -> None:
    kind = kind_of(model.source)
    if kind == "url":
        _check_url(model.source, where, document)
    elif kind == "hub" and not parse_hub(model.source):
        document.complain(
            where,
            f"`{model.source}` is incomplete.",
            "Write hf:OWNER/REPO:QUANT or hf:OWNER/REPO/FILE.",
        )
    elif kind == "path" and not model.source.startswith(("/", "~/")):
        fix = "Start a path on the host with / or ~/, a file here with upload:, and a repository with hf:."
        document.complain(where, f"`{model.source}` is not a source.", fix)


def _check_gate(host: HostFile, document: Document) -> None:
    for index, own in enumerate(host.gate.checks):
        where = ("gate", "checks", index)
        if not _parses(re.compile, own.expect):
            document.complain(
                (*where, "expect"),
                "this is not a regular expression.",
                r"Put \ before ( [ * + and ?.",
            )
        if own.server is not None and own.server not in host.servers:
            document.complain(
                (*where, "server"), "there is no such server.", nearest(own.server, host.servers)
            )


def _check_secrets_and_notifiers(host: HostFile, document: Document) -> None:
    secrets: dict[Where, Secret | None] = {
        ("hf_token",): host.hf_token,
        ("sudo_password",): host.sudo_password,
    }
    secrets["proxmox", "token_secret"] = host.proxmox.token_secret if host.proxmox else None
    for index, notify in enumerate(host.notify):
        secrets |= {
            ("notify", index, "url_from"): notify.url_from,
            ("notify", index, "token"): notify.token,
        }
        needed, given = (
            ("`command`", notify.command)
            if notify.type == "command"
            else ("`url`", notify.url or notify.url_from)
        )
        if not given:
            document.complain(
                ("notify", index), f"the type {notify.type} needs {needed}.", "Add it."
            )
    for where, secret in secrets.items():
        if secret and [secret.env, secret.file, secret.command].count(None) != 2:
            document.complain(
                where, "a secret has exactly one place.", "Give one of `env`, `file` or `command`."
            )
