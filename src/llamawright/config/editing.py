"""Taking a server out of a host file. Every other byte stays."""

import json
import re
from pathlib import Path

import yaml

from llamawright.agent.errors import BadInput
from llamawright.config.document import Document
from llamawright.config.starter import LINE

BY_HAND = "Delete it by hand, and run this again."


def without_server(path: Path, content: bytes, name: str) -> bytes:
    """The comments inside its block go with it. Those above it may be about others, and stay."""
    top = Document(path, content).top
    pairs = top.value if isinstance(top, yaml.MappingNode) else []
    heading, servers = next((pair for pair in pairs if pair[0].value == "servers"), (None, None))
    entries = servers.value if isinstance(servers, yaml.MappingNode) else []
    names = [key.value for key, _ in entries]
    if name not in names:
        cause = f"`{name}` comes from a file that {path} inherits, and that other hosts may too."
        raise BadInput(cause, BY_HAND)
    assert heading and servers
    if len(entries) == 1:  # the others are inherited, and an empty block would hide them
        servers, entries, index = top, pairs, [key for key, _ in pairs].index(heading)
    else:
        index = names.index(name)

    encoding = json.detect_encoding(content)
    text = content.decode(encoding)
    lines = LINE.findall(text)
    if isinstance(servers, yaml.MappingNode) and servers.flow_style:
        kept = _without_flow_entry(lines, *entries[index])
    else:
        kept = _without_block_entry(lines, *entries[index])
    return _encoded_like(content, kept, encoding)


def _without_block_entry(lines: list[str], key: yaml.Node, value: yaml.Node) -> str:
    first = key.start_mark.line
    last = max(first, _last_line_of(value))
    is_inside = re.compile(rf"\s{{{key.start_mark.column + 1},}}#")
    for number in range(last + 1, len(lines)):
        if is_inside.match(lines[number]):
            last = number
        elif lines[number].strip():
            break
    after = last + 1
    opens_the_block = lines[first - 1].partition("#")[0].rstrip().endswith(":")
    if not lines[first - 1].strip() or opens_the_block:  # so that one gap is left, and not two
        while after < len(lines) and not lines[after].strip():
            after += 1
    return "".join(lines[:first] + lines[after:])


def _last_line_of(node: yaml.Node) -> int:
    """A block's own end is where the next thing begins, after any comments."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _last_line_of(last[1] if isinstance(node, yaml.MappingNode) else last)
    return int(node.end_mark.line - (node.end_mark.column == 0))


def _without_flow_entry(lines: list[str], key: yaml.Node, value: yaml.Node) -> str:
    def offset(mark: yaml.Mark) -> int:
        return sum(map(len, lines[: mark.line])) + mark.column

    text = "".join(lines)
    before, after = text[: offset(key.start_mark)], text[offset(value.end_mark) :]
    if comma := re.match(r"\s*,[ \t]*", after):
        after = after[comma.end() :]
    else:
        before = re.sub(r",[ \t]*\Z", "", before)
    indent = re.search(r"(?<=\n)[ \t]*\Z", before)
    if indent and (rest := re.match(r"[ \t]*(#.*)?\r?\n", after)):  # it had lines of its own
        before, after = before[: indent.start()], after[rest.end() :]
    return before + after


def _encoded_like(content: bytes, text: str, encoding: str) -> bytes:
    """Python would write UTF-16 in this machine's byte order."""
    if content.startswith(b"\xfe\xff"):
        return f"\ufeff{text}".encode("utf-16-be")
    return text.encode(encoding)
