"""Parsing shell text, after undoing what pasting does to it."""

import re
from collections.abc import Iterator

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from llamawright.importer.words import UNKNOWN, Unreadable

BASH = Language(tree_sitter_bash.language())
COMMENT_IN_BACKTICKS = re.compile(r"`#[^`\n]*`")  # the grammar reads past its end
PROMPT = re.compile(r"^(?:[\w.-]+@[\w.-]+:\S*)?\$ ", re.MULTILINE)
VERBATIM = ("string", "raw_string", "ansi_c_string", "heredoc_body", "comment")
MENDS = (
    (re.compile("[\xa0\u2000-\u200a\u202f]"), " "),
    (re.compile("[\u201c\u201d]"), '"'),
    (re.compile("[\u2018\u2019]"), "'"),
    (re.compile(r"(?<=\s)[\u2013\u2014](?=[a-z]{2})"), "--"),
    (re.compile(r"(?<=\s)\\[ \t]+\n"), "\\\\\n"),
    (re.compile(r"(?<=\s)<([\w./-]+)>(?=\s|$)"), UNKNOWN + r"\1"),  # a blank to fill in
    (re.compile(r"(?<![\\$])\$([A-Za-z_]\w*|\d)"), r"${\1}"),  # the grammar misreads $A/$B/c
)


def parse(text: str) -> Node:
    """Return the script's tree, or raise Unreadable."""
    text = COMMENT_IN_BACKTICKS.sub("", PROMPT.sub("", text))
    root = _tree(_as_typed(_tree(text), text.encode()))
    for node in descendants(root):
        if node.is_error or node.is_missing:
            has_open_quote = any(text_of(node).count(quote) % 2 for quote in "'\"")
            cause = "a quote is never closed" if has_open_quote else "this is not valid shell"
            raise Unreadable(line_of(node), cause)
    return root


def text_of(node: Node | None) -> str:
    return node.text.decode(errors="replace") if node and node.text else ""


def between(parent: Node, start: int, end: int) -> str:
    """The part of a node's text that lies between two positions in the script."""
    content = parent.text or b""
    return content[start - parent.start_byte : end - parent.start_byte].decode(errors="replace")


def line_of(node: Node) -> int:
    return node.start_point[0] + 1


def descendants(node: Node, leaves: tuple[str, ...] = (), below: bool = False) -> Iterator[Node]:
    """The node and all below it, in the order of the text. Those of type `leaves` stay closed."""
    waiting = node.children[::-1] if below else [node]
    while waiting:
        current = waiting.pop()
        yield current
        if current.type not in leaves:
            waiting += reversed(current.children)


def _tree(text: str) -> Node:
    return Parser(BASH).parse(f"{text}\n".encode()).root_node


def _as_typed(root: Node, source: bytes) -> str:
    """Mend the text outside quotes and comments."""
    parts = []
    position = 0
    for node in descendants(root, VERBATIM):
        if node.type in VERBATIM:
            parts.append(_mended(source[position : node.start_byte]))
            parts.append(source[node.start_byte : node.end_byte].decode(errors="replace"))
            position = node.end_byte
    return "".join([*parts, _mended(source[position:])])


def _mended(content: bytes) -> str:
    text = content.decode(errors="replace")
    for pattern, replacement in MENDS:
        text = pattern.sub(replacement, text)
    return text
