"""Writing a new host file, and adding a server to one."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from llamawright.agent.errors import BadInput
from llamawright.agent.spec.addresses import LOOPBACK
from llamawright.config import folders
from llamawright.config.document import Document
from llamawright.config.loading import host_files, parse_host, require_name
from llamawright.config.reader import NOTHING
from llamawright.config.workload import NAMED_WORKLOADS, work_to_tune_with

STARTER_MODEL = "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct-GGUF:Q4_K_M"
NONE = "none"
USUAL_CONTEXT = "8192"
USUAL_DOOR_PORTS = ("8000", "8001")
NEEDS_NO_QUOTES = re.compile(r"(~/|[\w/])([\w./@:+!-]*\w)?")
COMMENTS = {  # by key, with its indentation
    "  name": "llama.cpp, ik_llama.cpp, or auto for the faster. For a GPU, add `backend: auto`.",
    "door": "One address for all the models. 0.0.0.0 serves the LAN, with a generated key.",
    "servers": "Clients ask for each by its name. add-model adds another.",
    "    model": "A path on the host, upload:PATH, a URL, or hf:OWNER/REPO:QUANT.",
    "    context": "Tokens. advise shows how many would fit.",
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


def new_path(name: str) -> Path:
    """Where a new host's file goes. A name that is taken is refused."""
    require_name(name)
    if existing := host_files().get(name):
        raise BadInput(f"{existing} already exists.", "Edit it, or choose another name.")
    return folders.hosts_folder() / f"{name}.yaml"


def serving_text(
    engine: str, model: str, port: str, workload: str, door: str, remote: bool, has_clients: bool
) -> str:
    """The `engine`, `door` and `servers` blocks of a host with one chat server.

    Its own port never has TLS, so beside a door it is opened only for clients that it has already.
    """
    has_door = door.lower() != NONE
    outside = "0.0.0.0" if remote else LOOPBACK
    listen = LOOPBACK if has_door and not has_clients else outside
    chat = {"model": model, "listen": listen, "port": port, "context": USUAL_CONTEXT}
    if workload.lower() in NAMED_WORKLOADS:
        chat["workload"] = workload
    elif workload.lower() != NONE:
        work_to_tune_with(workload)  # which refuses a file that would not do
        chat["workload"] = str(Path(workload).expanduser().absolute())
    blocks: dict[str, Any] = {"engine": {"name": engine}}
    if has_door:
        usual_port = next(each for each in USUAL_DOOR_PORTS if each != port)
        blocks["door"] = {"listen": outside, "port": door or usual_port}
    return _with_comments(yaml_text(blocks | {"servers": {"chat": chat}}))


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


def yaml_text(block: Mapping[str, Any], indent: str = "") -> str:
    """Write a block of texts, lists and blocks as a person would."""
    lines = []
    for key, value in block.items():
        label = f"{indent}{scalar(key)}:"
        if isinstance(value, Mapping):
            lines.append(f"{label}\n")
            lines.append(yaml_text(value, indent + "  "))
        elif isinstance(value, str):
            lines.append(f"{label} {scalar(value)}\n")
        else:
            items = ", ".join(_quoted(item) for item in value)
            lines.append(f"{label} [{items}]\n")
    return "".join(lines)


def scalar(text: str) -> str:
    """Write one value. Our reader keeps text as text, so few need quotes."""
    if NEEDS_NO_QUOTES.fullmatch(text) and text not in NOTHING:
        return text
    return _quoted(text)


def _quoted(text: str) -> str:
    if text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    return yaml.safe_dump(text, default_style='"', width=math.inf).strip()


def with_server(path: Path, content: bytes, name: str, block: dict[str, str]) -> bytes:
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
    lines: list[str], servers: yaml.MappingNode, name: str, block: dict[str, str]
) -> None:
    entry = f"{json.dumps(name)}: {json.dumps(block)}"
    mark, column = servers.start_mark, servers.start_mark.column + 1
    if servers.value:
        mark = servers.value[-1][1].end_mark
        entry, column = f", {entry}", mark.column
    line = lines[mark.line]
    lines[mark.line] = line[:column] + entry + line[column:]
