"""Splitting text into commands and words as a shell would, without running any of it."""

import re
from dataclasses import dataclass, field

UNKNOWN = "\ue000"  # before a variable or substitution whose value cannot be told
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
DECLARING = ("export", "local", "declare", "readonly")
LONGEST_WORD, MOST_WORDS = 1 << 17, 1 << 15  # Linux takes no longer argument
DOUBLE_QUOTED = r'(?:[^"\\]|\\.)*+'
VARIABLE = r"\$(?:\{(?:[^{}]|\{[^{}]*+\})*+\}|\((?:[^()]|\([^()]*+\))*+\)|\w+|[@*?#!])|`[^`]*+`"
TOKEN = re.compile(
    rf"""(?P<gap>(?:[^\S\n]|\\(?:[^\S\n]++\#[^\n]*+|[^\S\n]*+)\n)++)
    |(?P<redirection>(?:(?<![^\s])\d|&)?(?:>>?|<<?)(?:&[\d-]|[^\S\n]*+[^\s;|&]*+))
    |(?P<end>[\n;|&()])
    |'(?P<single>[^']*+)'
    |[\u2018\u2019](?P<curly>[^\u2018\u2019]*+)[\u2018\u2019]
    |"(?P<double>{DOUBLE_QUOTED})"
    |[\u201c\u201d](?P<curly_double>[^\u201c\u201d]*+)[\u201c\u201d]
    |\\(?P<escaped>.?)
    |(?P<variable>{VARIABLE})
    |(?P<plain>[^\s\\'"$`;|&()<>\u2018\u201c]++|[^'"])""",
    re.VERBOSE | re.DOTALL,
)


class Unreadable(Exception):
    def __init__(self, line: int, cause: str) -> None:
        self.line = line
        self.cause = cause


@dataclass
class Script:
    variables: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    commands: list[list[str]] = field(default_factory=list)
    _words: list[str] = field(default_factory=list)
    _word: str | None = None
    _array: str | None = None
    _has_branches: bool = False

    def read(self, text: str) -> "Script":
        position = 0
        while position < len(text):
            if text[position] == "#" and self._word is None:
                position = text.find("\n", position) % (len(text) + 1)
                continue
            token = TOKEN.match(text, position)
            if token:
                self._take(token.lastgroup or "", token[token.lastgroup or 0])
            too_long = len(self._word or "") > LONGEST_WORD or len(self._words) + len(self.commands) > MOST_WORDS
            if not token or too_long:
                cause = "this is too long for a command" if token else "a quote is never closed"
                raise Unreadable(text.count("\n", 0, position) + 1, cause)
            position = token.end()
        self._array = None
        self._take("end", "\n")
        return self

    def expanded(self, text: str) -> str:
        """As inside double quotes."""

        length = 0

        def meaning(found: re.Match[str]) -> str:
            nonlocal length
            value = found[1].strip("\n") if found[1] else " ".join(self._value_of(found[0]))
            length += len(value)
            return value if length <= 2 * LONGEST_WORD else ""

        return re.sub(rf'\\([$`"\\\n])|{VARIABLE}', meaning, text)

    def _take(self, kind: str, text: str) -> None:
        if kind == "end" and text == "(" and (name := re.fullmatch(r"(\w+\+?)=", self._word or "")):
            self._array, self._word, self._words = name[1], None, []
        elif kind in ("gap", "end", "redirection"):
            self._end_word()
            if kind == "redirection":
                self.notes.append(f"`{text.strip()}` is left out: the logs task shows the server's output.")
            if kind == "end" and (self._array is None or text == ")"):
                self._end_command()
        elif kind == "variable" or re.fullmatch(r"\$\{\w+\[@\]\}", text):
            self._add_split(text)
        else:
            if kind == "plain" and self._word is None:  # a word processor makes a dash of two hyphens
                text = re.sub(r"^[\u2013\u2014](?=[a-z]{2})", "--", text)
            self._word = (self._word or "") + (self.expanded(text) if kind.endswith("double") else text)

    def _add_split(self, reference: str) -> None:
        values = self._value_of(reference)
        if "[@]" not in reference and not ASSIGNMENT.match(self._word or "") and UNKNOWN not in "".join(values):
            values = " ".join(values).split()
        for number, value in enumerate(values):
            if number:
                self._end_word()
            self._word = (self._word or "") + value

    def _value_of(self, reference: str) -> list[str]:
        found = re.fullmatch(r"\$(?:([\w-]+)|\{([\w-]+?)(?:\[[@*]\])?(?::[-=](.*))?\})", reference, re.DOTALL)
        name = found and (found[1] or found[2])
        if name in self.variables:
            return self.variables[name]
        if found and found[3] is not None and "$" not in found[3].replace("$HOME", ""):
            self.notes.append(f"${name} is not set here, so its default is taken.")
            return [found[3].replace("$HOME", "~")]
        return ["~"] if name == "HOME" else [UNKNOWN + reference]

    def _end_word(self) -> None:
        if self._word is not None:
            self._words.append(self._word)
        self._word = None

    def _assign(self, values: dict[str, list[str]]) -> None:
        for name in values.keys() & self.variables.keys() if self._has_branches else ():
            self.notes.append(f"${name} is set more than once and no condition is tested, so its last value is taken.")
        self.variables |= values

    def _end_command(self) -> None:
        words, self._words = self._words, []
        if self._array:
            name = self._array.removesuffix("+")
            self.variables[name], self._array = self.variables.get(name, []) * (name != self._array) + words, None
            return
        assignments = [ASSIGNMENT.fullmatch(word) for word in words[bool(words) and words[0] in DECLARING :]]
        if all(assignments):
            self._assign({each[1]: [each[2]] for each in assignments if each})
        self._has_branches |= bool(words) and words[0] in ("if", "case")
        if words and words[0].startswith("-") and self.commands:
            self.commands[-1] += words  # its lines lost their backslashes, or never had any
        elif words:
            self.commands.append(words)
