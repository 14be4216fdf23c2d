"""A shell's variables at one point, and what is left of them where two ways meet."""

import re
from dataclasses import dataclass, field, replace
from itertools import pairwise

from llamawright.agent.engines import flags
from llamawright.agent.engines.engine import Spelling
from llamawright.importer.words import MAYBE, SPREAD, UNKNOWN, is_flag

Value = tuple[str, ...]  # a text is one item; an array has any number; an unset variable none
ARGUMENTS = "@"
FOLDER = "PWD"
OWN_PATH = ("0", "BASH_SOURCE")
HARMLESS = re.compile(r"\d{1,7}|[~/][\w./-]*|[\w./-]+\.gguf")  # to show: it is no secret


@dataclass
class State:
    """A name that is not among `variables` has whatever the script's caller gave it."""

    variables: dict[str, Value] = field(default_factory=dict)
    exported: frozenset[str] = frozenset()
    arrays: frozenset[str] = frozenset({ARGUMENTS})
    unread: tuple[str, ...] = ()  # files that it has sourced, which may set anything
    exports_all: bool = False
    is_certain: bool = True  # that the script gets here
    has_ended: bool = False
    # The values that a variable may have, where a condition left it unknown.
    choices: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @staticmethod
    def of(environment: dict[str, str], folder: str | None = None) -> "State":
        variables: dict[str, Value] = {name: (text,) for name, text in environment.items()}
        if folder:
            variables[FOLDER] = (folder,)
        return State(variables, frozenset(environment))

    def copy(self) -> "State":
        return replace(self, variables=dict(self.variables), choices=dict(self.choices))

    def assign(self, name: str, value: Value) -> None:
        self.variables[name] = value
        self.choices.pop(name, None)
        if self.exports_all:
            self.exported |= {name}

    def name_the_script(self, path: str) -> None:
        self.variables |= dict.fromkeys(OWN_PATH, (path,))

    def forget(self, name: str) -> None:
        mark = SPREAD if name in self.arrays else UNKNOWN
        self.assign(name, (f"{mark}${name}",))

    def forget_all(self, because_of: str) -> None:
        for name in self.variables.keys() - {FOLDER, ARGUMENTS, *OWN_PATH}:
            self.forget(name)
        self.unread = tuple(dict.fromkeys((*self.unread, because_of)))

    @property
    def folder(self) -> str | None:
        return "".join(self.variables.get(FOLDER, ())) or None

    def environment(self) -> dict[str, str]:
        values = {name: self.variables.get(name, (f"{UNKNOWN}${name}",)) for name in self.exported}
        return {name: value[0] for name, value in sorted(values.items()) if value}


def joined(one: State, other: State) -> State:
    """Keep what holds whichever way was taken."""
    if one.has_ended or other.has_ended:
        return other if one.has_ended else one
    state = replace(
        one.copy(),
        exported=one.exported | other.exported,
        arrays=one.arrays | other.arrays,
        unread=tuple(dict.fromkeys(one.unread + other.unread)),
    )
    for name in one.variables | other.variables:
        first, second = one.variables.get(name), other.variables.get(name)
        if first == second:
            continue
        state.variables[name] = _either(name, first or (), second or (), name in state.arrays)
        values = [*one.choices.get(name, first or ()), *other.choices.get(name, second or ())]
        state.choices[name] = tuple(dict.fromkeys(filter(HARMLESS.fullmatch, values)))
    return state


def _either(name: str, one: Value, other: Value, is_array: bool) -> Value:
    if is_array:
        return tuple(either_words(name, list(one), list(other)))
    first, second = " ".join(one).split(), " ".join(other).split()
    if any(is_flag(word.removeprefix(MAYBE)) for word in first + second):
        return (" ".join(["", *either_words(name, first, second)]),)
    return (f"{UNKNOWN}${name}",)


def either_words(name: str, one: list[str], other: list[str]) -> list[str]:
    """The arguments that two lists agree on, and then the rest as flags that may be given."""
    first, second = _by_setting(one), _by_setting(other)
    agreed = [key for key in first if first[key] == second.get(key)]
    words = [word for key in agreed for group in first[key] for word in group]
    differing = [groups[0][0] for key, groups in (first | second).items() if key not in agreed]
    doubtful = [word for word in one + other if word.startswith(MAYBE)]
    doubtful += [MAYBE + flag.partition("=")[0] for flag in differing if is_flag(flag)]
    hides_flags = any(word not in words for word in _unknown_arguments(one + other))
    if hides_flags or not all(map(is_flag, differing)):
        words.append(f"{SPREAD}${name}")
    return words + sorted(set(doubtful))


def _unknown_arguments(words: list[str]) -> list[str]:
    """The unknown words that are no flag's value, and so may be flags themselves."""
    certain = [word for word in words if not word.startswith(MAYBE)]
    pairs = pairwise(["", *certain])
    return [word for before, word in pairs if word.startswith(UNKNOWN) and not is_flag(before)]


def _by_setting(words: list[str]) -> dict[str, list[Spelling]]:
    certain = [word for word in words if not word.startswith(MAYBE)]
    groups: dict[str, list[Spelling]] = {}
    for group in _groups(certain):
        flag = group[0].partition("=")[0]
        groups.setdefault(flags.setting_of((flag,)) or flag, []).append(group)
    return groups


def _groups(words: list[str]) -> list[Spelling]:
    groups: list[Spelling] = []
    for word in words:
        if groups and not is_flag(word):
            groups[-1] += (word,)
        else:
            groups.append((word,))
    return groups
