"""The outcome of a test: true, false, or None where it depends on the machine or the caller."""

import operator
from fnmatch import fnmatchcase

from tree_sitter import Node

from llamawright.importer.shell.arithmetic import NUMBER
from llamawright.importer.shell.expansion import EXPANSIONS, Expander
from llamawright.importer.shell.syntax import descendants, text_of
from llamawright.importer.words import UNKNOWN

Outcome = bool | None
WORDS = (*EXPANSIONS, "string", "concatenation")
COMPARISONS = {
    "-eq": operator.eq,
    "-ne": operator.ne,
    "-lt": operator.lt,
    "-le": operator.le,
    "-gt": operator.gt,
    "-ge": operator.ge,
}


def of_brackets(node: Node, expander: Expander) -> Outcome:
    """Decide `[ ... ]` or `[[ ... ]]`."""
    leaves = [each for each in descendants(node, WORDS) if each.type in WORDS or not each.children]
    inside = leaves[1:-1]
    if text_of(leaves[0]) == "[":
        return of_words([word for each in inside for word in expander.words([each])])
    if len(inside) == 3 and text_of(inside[1]) in ("=", "==", "!="):
        outcome = matches(expander.text(inside[0]), inside[2], expander)
        return negated(outcome) if text_of(inside[1]) == "!=" else outcome
    return of_words([expander.text(each) for each in inside])


def of_words(words: list[str]) -> Outcome:
    """Decide the arguments of `test`."""
    if UNKNOWN in "".join(words) or any(word.startswith("~") for word in words):
        return None
    match words:
        case [left, "=" | "==", right]:
            return left == right
        case [left, "!=", right]:
            return left != right
        case [left, sign, right] if sign in COMPARISONS:
            are_numbers = NUMBER.fullmatch(left) and NUMBER.fullmatch(right)
            return bool(COMPARISONS[sign](int(left), int(right))) if are_numbers else None
        case ["!", _, *_] if len(words) <= 4:
            return negated(of_words(words[1:]))
        case ["-n", word] | [word]:
            return word != ""
        case ["-z", word]:
            return word == ""
    return None


def matches(text: str, pattern: Node, expander: Expander) -> Outcome:
    wanted = expander.text(pattern)
    if text_of(pattern) == "*":
        return True
    if UNKNOWN in text + wanted:
        return None
    if pattern.type in ("string", "raw_string") or not set("*?[(") & set(wanted):
        return text == wanted
    is_plain = not pattern.children and not set("(^\\\"'") & set(text_of(pattern))
    return fnmatchcase(text, wanted) if is_plain else None


def negated(outcome: Outcome) -> Outcome:
    return None if outcome is None else not outcome
