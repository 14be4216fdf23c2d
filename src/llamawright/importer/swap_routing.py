"""How llama-swap's models take turns: by its groups, or by its matrix."""

import ast
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from llamawright.importer.words import Unreadable
from llamawright.importer.yaml_values import block_of, text_of, texts_of

NAME_IN_A_SET = re.compile(r"(\+?)([\w.-]+)")  # with a plus, it is another set's


@dataclass(frozen=True)
class Turns:
    most_loaded: int  # besides the pinned
    pinned: frozenset[str]
    cause: str  # ends the sentence that explains `max_loaded`


def turns_of(top: dict[str, Any], models: list[str]) -> Turns:
    """Only the `models` count, since the file's other entries are not imported."""
    groups, matrix = top.get("groups"), top.get("matrix")
    if not (groups or matrix):
        router = block_of(block_of(top.get("routing")).get("router"))
        settings = block_of(router.get("settings"))
        if router.get("use") == "matrix":
            matrix = settings.get("matrix")
        else:
            groups = settings.get("groups")
    if matrix:
        cause = "as in the largest set of its `matrix`, though any models may now make up a set"
        return Turns(max(1, _largest_set(block_of(matrix), models)), frozenset(), cause)
    return _in_groups(block_of(groups), models)


def _in_groups(groups: dict[str, Any], models: list[str]) -> Turns:
    """The models that are in none of the groups make one, in which they swap."""
    blocks = list(map(block_of, groups.values()))
    grouped = {member for block in blocks for member in texts_of(block.get("members"))}
    pinned: set[str] = set()
    alone, beside = [0], []
    for block in (*blocks, {"members": [name for name in models if name not in grouped]}):
        members = set(texts_of(block.get("members"))).intersection(models)
        at_once = min(1, len(members)) if _is_on(block, "swap", usually=True) else len(members)
        is_persistent = _is_on(block, "persistent", usually=False)
        if is_persistent and at_once == len(members):
            pinned |= members
        elif _is_on(block, "exclusive", usually=True) and not is_persistent:
            alone.append(at_once)
        else:
            beside.append(at_once)
    cause = "as its `groups` allowed" if groups else "as llama-swap had it"
    return Turns(max(1, max(alone) + sum(beside)), frozenset(pinned), cause)


def _is_on(block: dict[str, Any], key: str, usually: bool) -> bool:
    return {"true": True, "false": False}.get(text_of(block.get(key)).lower(), usually)


def _largest_set(matrix: dict[str, Any], models: list[str]) -> int:
    short_names, sets = block_of(matrix.get("vars")), block_of(matrix.get("sets"))

    def count(match: re.Match[str]) -> str:
        is_a_set, name = match.groups()
        return str(size_of(name) if is_a_set else int(short_names.get(name, name) in models))

    @cache
    def size_of(name: str) -> int:
        # With a number for each name it is Python, whose `&` also binds tighter than its `|`.
        counts = " ".join(NAME_IN_A_SET.sub(count, text_of(sets.get(name))).split())
        try:
            return min(_size(ast.parse(counts, mode="eval").body), len(models))
        except (SyntaxError, ValueError, MemoryError):
            cause = f"the matrix has no set `{name}` of names, `&`, `|` and brackets"
            raise Unreadable(1, cause) from None

    return max(map(size_of, sets), default=0)


def _size(node: ast.expr) -> int:
    match node:
        case ast.Constant(int(count)):
            return count
        case ast.BinOp(left, ast.BitAnd(), right):
            return _size(left) + _size(right)
        case ast.BinOp(left, ast.BitOr(), right):
            return max(_size(left), _size(right))
    raise ValueError(node)
