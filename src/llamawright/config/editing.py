"""Adding a server to a host file. Every other byte of the file stays as it is."""

import json
import re
from pathlib import Path

import yaml

from llamawright.agent.errors import BadInput
from llamawright.config.document import Document
from llamawright.config.starter import scalar, yaml_text

LINE = re.compile(r"[^\r\n\x85\u2028\u2029]*(?:\r\n|[\r\n\x85\u2028\u2029])|.+")  # as YAML counts
USUAL_STEP = 2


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
