"""The commands that change a shell's own variables."""

import posixpath
import re

from tree_sitter import Node

from llamawright.importer.shell.expansion import Expander
from llamawright.importer.shell.state import ARGUMENTS, FOLDER, State
from llamawright.importer.shell.syntax import text_of
from llamawright.importer.words import ASSIGNMENT, UNKNOWN

READERS = ("read", "readarray", "mapfile", "getopts", "let")
NAME = re.compile(r"[A-Za-z_]\w*")
PLAIN_OPTIONS = re.compile(r"-[argx]+|--")  # of `declare`; the others change what is stored


def assign(node: Node, expander: Expander) -> str:
    """Carry out `NAME=...` or `NAME+=...`, and return the name."""
    state = expander.state
    target, sign = node.children[:2]
    value = node.child_by_field_name("value")
    name = text_of(target).partition("[")[0]
    earlier = state.variables.get(name, ())
    if target.type == "subscript":
        state.arrays |= {name}
        state.forget(name)
    elif value and value.type == "array":
        items = tuple(expander.words(value.children[1:-1]))
        state.arrays |= {name}
        state.assign(name, earlier + items if text_of(sign) == "+=" else items)
        if any(item.startswith("[") and "]=" in item for item in items):
            state.forget(name)
    else:
        start = "".join(earlier[:1]) if text_of(sign) == "+=" else ""
        state.assign(name, (start + expander.text(value), *earlier[1:]))
    return name


def declare(node: Node, expander: Expander, outer: State | None) -> list[str]:
    """Carry out `export` and its kin. In a function, return the names that become its own."""
    state = expander.state
    keyword = text_of(node.children[0])
    options = [text_of(each) for each in node.named_children if text_of(each).startswith("-")]
    is_local = outer is not None and keyword in ("local", "declare", "typeset")
    is_local = is_local and not any("g" in option for option in options)
    names = []
    for child in node.named_children:
        if child.type == "variable_assignment":
            names.append(assign(child, expander))
            continue
        for word in expander.words([child]):
            if assignment := ASSIGNMENT.fullmatch(word):
                state.assign(assignment[1], (assignment[2],))
                names.append(assignment[1])
            elif NAME.fullmatch(word):
                names.append(word)
                if is_local:
                    state.assign(word, ())
            elif UNKNOWN in word:  # as in `export $(cat .env)`
                state.forget_all(word)
    if not all(map(PLAIN_OPTIONS.fullmatch, options)):
        for name in names:
            state.forget(name)
    if keyword == "export" or any("x" in option for option in options):
        state.exported |= set(names)
    return names if is_local else []


def carried_out(words: list[str], state: State) -> bool:
    """Carry out a command that only changes the state. Return whether it is one."""
    match words:
        case ["cd" | "pushd", path] | ["cd", "--" | "-P" | "-L", path] if path != "-":
            start = "" if path.startswith("~") else state.folder or ""
            state.assign(FOLDER, (posixpath.join(start, path),))
        case ["cd"]:
            state.assign(FOLDER, ("~",))
        case ["cd" | "pushd" | "popd", *_]:
            state.forget(FOLDER)
        case ["unset", *names]:
            for name in filter(NAME.match, names):
                _unset(name, state)
        case ["set", *options]:
            _set(options, state)
        case ["shift", *count]:
            _shift("".join(count) or "1", state)
        case ["printf", "-v", name, *_]:
            state.forget(name)
        case [reader, *arguments] if reader in READERS:
            for name in NAME.findall(" ".join(arguments)):
                state.arrays |= {name} if "-a" in arguments or reader != "read" else set()
                state.forget(name)
        case _:
            return False
    return True


def _unset(name: str, state: State) -> None:
    if NAME.fullmatch(name):
        state.assign(name, ())
        state.exported -= {name}
    else:  # one item of an array
        state.forget(name.partition("[")[0])


def _set(options: list[str], state: State) -> None:
    if "--" in options:
        state.assign(ARGUMENTS, tuple(options[options.index("--") + 1 :]))
        return
    spelt_short = " ".join(options).replace("o allexport", "a")
    for sign in re.findall(r"(?<!\S)([-+])\w*a", spelt_short):
        state.exports_all = sign == "-"


def _shift(count: str, state: State) -> None:
    arguments = state.variables.get(ARGUMENTS)
    if arguments is None:
        return
    if count.isdecimal() and UNKNOWN not in "".join(arguments[: int(count)]):
        state.assign(ARGUMENTS, arguments[int(count) :])
    else:
        state.forget(ARGUMENTS)
