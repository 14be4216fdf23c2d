"""Writing a new host file, and adding a server to one."""

import ipaddress
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from llamawright.agent.errors import BadInput
from llamawright.agent.spec.addresses import LOOPBACK
from llamawright.agent.spec.door_spec import DoorSpec
from llamawright.agent.spec.settings import SHA256
from llamawright.config import folders
from llamawright.config.document import Document
from llamawright.config.loading import host_files, parse_host, require_name
from llamawright.config.ports import Ports
from llamawright.config.reader import NOTHING, value_of
from llamawright.config.scalars import parses
from llamawright.config.workload import NAMED_WORKLOADS, work_to_tune_with

STARTER_MODEL = "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct-GGUF:Q4_K_M"
NONE = "none"
USUAL_CONTEXT = "8192"
USUAL_IDLE_UNLOAD = "30m"
USUAL_DOOR_PORTS = ("8000", "8001")
NEEDS_NO_QUOTES = re.compile(r"(~/|[\w/])([\w./@:+!-]*\w)?")
COMMENTS = {  # by key, with its indentation
    "  name": "llama.cpp, ik_llama.cpp, or auto for the faster. For a GPU, add `backend: auto`.",
    "door": "One address for all the models. 0.0.0.0 serves the LAN, with a generated key.",
    "servers": "Clients ask for each by its name. `add-model` adds another.",
    "    model": "A path on the host, upload:PATH, a URL, or hf:OWNER/REPO:QUANT.",
    "    idle_unload": "Its memory is freed after this long with no request. The next loads it.",
    "    context": "The context, in tokens. `advise` shows how many would fit.",
    "    workload": "What the host tunes itself for: parsing, chat, long-context, or a file.",
}
PROXMOX_TO_FILL_IN = """\
proxmox:
  api: {api}
  token_id: CHANGE-ME      # user@realm!name; the secret is read from $PROXMOX_TOKEN_SECRET
  fingerprint: CHANGE-ME   # `pvenode cert info`: of pveproxy-ssl.pem if listed, else of pve-ssl.pem
  kind: {kind}
  image: {image}
  node: CHANGE-ME
  address: CHANGE-ME       # the VM's own, such as 10.0.0.5/24
  gateway: CHANGE-ME
  memory: 8G
  disk: 64G
"""
LINE = re.compile(r"[^\r\n\x85\u2028\u2029]*(?:\r\n|[\r\n\x85\u2028\u2029])|.+")  # as YAML counts
USUAL_STEP = 2

Source = str | dict[str, Any]  # a model, as a host file has it


def new_path(name: str) -> Path:
    """Where a new host's file goes. A name that is taken is refused."""
    require_name(name)
    if existing := host_files().get(name):
        raise BadInput(f"{existing} already exists.", "Edit it, or choose another name.")
    return folders.hosts_folder() / f"{name}.yaml"


def serving_text(
    engine: str,
    model: Source,
    port: str,
    workload: str,
    door: str,
    listen: str | None,
    remote: bool,
    has_clients: bool,
) -> str:
    """The `engine`, `door` and `servers` blocks of a host with one chat server.

    Its own port never has TLS, so beside a door it is opened only for clients that it has already.
    """
    has_door = door.lower() != NONE
    outside = _address(listen) if listen else "0.0.0.0" if remote else LOOPBACK
    blocks: dict[str, Any] = {"engine": {"name": engine}}
    ports = Ports(set(), first=0, behind_door=has_door)
    if has_door:
        door = door or next(each for each in USUAL_DOOR_PORTS if each != port)
        blocks["door"] = {"listen": outside, "port": door}
        ports.taken.add(value_of(DoorSpec, "port", door))
    chat = {"model": model, "listen": LOOPBACK if has_door and not has_clients else outside}
    chat |= ports.for_a_server(port)
    if has_door and not remote:  # somebody works at this machine, and wants its memory back
        chat["idle_unload"] = USUAL_IDLE_UNLOAD
    chat["context"] = USUAL_CONTEXT
    if workload.lower() in NAMED_WORKLOADS:
        chat["workload"] = workload
    elif workload.lower() != NONE:
        work_to_tune_with(workload)  # which refuses a file that would not do
        chat["workload"] = str(Path(workload).expanduser().absolute())
    return _with_comments(yaml_text(blocks | {"servers": {"chat": chat}}))


def with_checksums(source: Source, given: str | None) -> Source:
    """Add what --sha256 gave, if it was given."""
    if given is None:
        return source
    checksums = [each.strip().lower().removeprefix("sha256:") for each in given.split(",")]
    for checksum in checksums:
        if not re.fullmatch(SHA256, checksum):
            cause = f"--sha256: `{checksum}` is not 64 hexadecimal digits."
            raise BadInput(cause, "Give the first word that `sha256sum FILE` prints.")
    block = {"source": source} if isinstance(source, str) else source
    return block | {"sha256": checksums if len(checksums) > 1 else checksums[0]}


def _address(listen: str) -> str:
    listen = {"lan": "0.0.0.0", "localhost": LOOPBACK}.get(listen.lower(), listen)
    if not parses(ipaddress.ip_address, listen):
        raise BadInput(f"--listen: `{listen}` is not an IP address.", "For the LAN, give 0.0.0.0.")
    return listen


def _with_comments(text: str) -> str:
    lines = []
    for line in text.splitlines(keepends=True):
        key = line.partition(":")[0]
        if comment := COMMENTS.get(key):
            indent = key.removesuffix(key.lstrip())
            lines.append(f"{indent}# {comment}\n")
        lines.append(line)
    return "".join(lines)


def place_text(ssh: str | None) -> str:
    """The line that says where the host is."""
    return yaml_text({"ssh": ssh} if ssh else {"local": "true"})


def checked(path: Path, text: str) -> str:
    """Return the text if it would be a valid host file at `path`, or raise BadInput."""
    parse_host(Document(path, text.encode()))
    return text


@dataclass(frozen=True)
class Json:
    """A value whose numbers are to stay numbers, and whose texts texts."""

    value: Any


def yaml_text(block: Mapping[str, Any], indent: str = "") -> str:
    """Write a block of texts, lists and blocks as a person would."""
    lines = []
    for key, value in block.items():
        label = f"{indent}{scalar(key)}:"
        if isinstance(value, Mapping) and value:
            lines.append(f"{label}\n")
            lines.append(yaml_text(value, indent + "  "))
        elif isinstance(value, str):
            lines.append(f"{label} {_as_lines(value, indent + '  ') or scalar(value)}\n")
        elif isinstance(value, list) and value and isinstance(value[0], Mapping):
            lines += [f"{label}\n", *(f"{indent}  - {_on_one_line(item)}\n" for item in value)]
        else:
            lines.append(f"{label} {_on_one_line(value)}\n")
    return "".join(lines)


def _as_lines(text: str, indent: str) -> str | None:
    """Write a text of several lines as such, if it would be read back the same."""
    body = text.removesuffix("\n")
    lines = body.split("\n")
    is_plain = all(line.isprintable() and line == line.rstrip() for line in lines)
    if len(lines) < 2 or not is_plain or body != body.strip():
        return None
    heading = "|-" if body == text else "|"
    return "\n".join([heading, *(f"{indent}{line}" if line else "" for line in lines)])


def _on_one_line(value: Any) -> str:
    if isinstance(value, Json):
        return _on_one_line(value.value)
    if isinstance(value, Mapping):
        pairs = (f"{scalar(key)}: {_on_one_line(item)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_on_one_line, value))}]"
    return _quoted(value) if isinstance(value, str) else json.dumps(value)


def scalar(text: str) -> str:
    """Write one value. Our reader keeps text as text, so few need quotes."""
    if NEEDS_NO_QUOTES.fullmatch(text) and text not in NOTHING:
        return text
    return _quoted(text)


def _quoted(text: str) -> str:
    if text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    return yaml.safe_dump(text, default_style='"', width=math.inf).strip()


def with_server(path: Path, content: bytes, name: str, block: dict[str, Any]) -> bytes:
    top = Document(path, content).top
    encoding = json.detect_encoding(content)
    lines = LINE.findall(content.decode(encoding))
    ending = "\r\n" if lines[0].endswith("\r\n") else "\n"
    pairs = top.value if isinstance(top, yaml.MappingNode) else []
    key, servers = next((pair for pair in pairs if pair[0].value == "servers"), (None, None))
    if isinstance(servers, yaml.MappingNode) and servers.flow_style:
        _add_between_braces(lines, servers, name, block)
    elif isinstance(servers, yaml.MappingNode) and key:
        indent = servers.start_mark.column
        step = indent - key.start_mark.column or USUAL_STEP
        text = f"{' ' * indent}{scalar(name)}:\n{yaml_text(block, ' ' * (indent + step))}"
        _insert(lines, _end_of(lines, servers), text, ending)
    elif servers is None and isinstance(top, yaml.MappingNode) and not top.flow_style:
        _insert(lines, _end_of(lines, top), yaml_text({"servers": {name: block}}), ending)
    else:
        raise BadInput(f"{path}:1: there is no `servers` block to add to.", "Add it by hand.")
    return "".join(lines).encode(encoding)


def _end_of(lines: list[str], block: yaml.MappingNode) -> int:
    """The line after a block. Comments that are indented less belong to what follows."""
    mark = block.end_mark
    is_inside_a_line = mark.line < len(lines) and lines[mark.line][: mark.column].strip()
    end = min(len(lines), mark.line + bool(is_inside_a_line))
    leaves_it = re.compile(rf"\s*$|\s{{0,{max(0, block.start_mark.column - 1)}}}(#|```)")
    while leaves_it.match(lines[end - 1]):
        end -= 1
    return end


def _insert(lines: list[str], index: int, text: str, ending: str) -> None:
    if not lines[index - 1].endswith(("\n", "\r")):
        lines[index - 1] += ending
    lines.insert(index, text.replace("\n", ending))


def _add_between_braces(
    lines: list[str], servers: yaml.MappingNode, name: str, block: dict[str, Any]
) -> None:
    entry = f"{_quoted(name)}: {_on_one_line(block)}"
    mark, column = servers.start_mark, servers.start_mark.column + 1
    if servers.value:
        mark = servers.value[-1][1].end_mark
        entry, column = f", {entry}", mark.column
    line = lines[mark.line]
    lines[mark.line] = line[:column] + entry + line[column:]
