"""The value of `$((...))`, where it has one that can be told."""

import operator
import re
from collections.abc import Callable

from tree_sitter import Node

from llamawright.importer.shell.syntax import text_of

NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})")
LARGEST = 1 << 50  # well short of where a shell wraps around
MOST_BITS = 50
OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda left, right: int(left / right),  # a shell rounds towards zero
    "%": lambda left, right: left - right * int(left / right),
    "**": operator.pow,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def value_of(node: Node, lookup: Callable[[Node], str]) -> int:
    """Raise ArithmeticError if it cannot be told. `lookup` gives a variable's text."""
    parts = node.named_children
    signs = [text_of(child) for child in node.children if not child.is_named]
    match node.type, parts:
        case ("arithmetic_expansion" | "parenthesized_expression", [inner]):
            return value_of(inner, lookup)
        case "unary_expression", [inner] if signs == ["-"] and inner.type != "binary_expression":
            return -value_of(inner, lookup)
        case "ternary_expression", [condition, then, otherwise]:
            return value_of(then if value_of(condition, lookup) else otherwise, lookup)
        case "binary_expression", [left, right] if signs[0] in OPERATORS:
            return _result(signs[0], value_of(left, lookup), value_of(right, lookup))
        case "number", _:
            return number(text_of(node))
        case ("variable_name" | "word" | "simple_expansion" | "expansion", _):
            return number(lookup(node))
    raise ArithmeticError


def number(text: str) -> int:
    if not NUMBER.fullmatch(text.strip()):
        raise ArithmeticError
    return int(text)


def _result(sign: str, left: int, right: int) -> int:
    if sign in ("**", "<<", ">>") and not 0 <= right <= MOST_BITS:
        raise ArithmeticError
    result = int(OPERATORS[sign](left, right))
    if abs(result) > LARGEST:
        raise ArithmeticError
    return result
