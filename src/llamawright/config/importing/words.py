"""Splitting text into commands and words as a shell would, without running any of it."""

import re
from dataclasses import dataclass, field

UNKNOWN = "\ue000"  # before a variable or substitution whose value cannot be told
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
DECLARING = ("export", "local", "declare", "readonly")
LONGEST_WORD = 1 << 17  # Linux takes no longer argument
MOST_WORDS = 1 << 15
DOUBLE_QUOTED = r'(?:[^"\\]|\\.)*+'
# ${name}, $(command), $name, $@ and its like, or `command`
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
ESCAPE_OR_VARIABLE = re.compile(rf'\\(?P<escaped>[$`"\\\n])|{VARIABLE}')
REFERENCE = re.compile(
    r"\$(?:(?P<bare>[\w-]+)|\{(?P<braced>[\w-]+?)(?:\[[@*]\])?(?::[-=](?P<default>.*))?\})",
    re.DOTALL,
)
ARRAY_ASSIGNMENT = re.compile(r"(\w+\+?)=")
WHOLE_ARRAY = re.compile(r"\$\{\w+\[@\]\}")
LEADING_DASH = re.compile(r"^[\u2013\u2014](?=[a-z]{2})")  # a word processor's two hyphens


class Unreadable(Exception):
    def __init__(self, line: int, cause: str) -> None:
        self.line = line
        self.cause = cause


@dataclass
class Script:
    """The commands of a shell script, as lists of words with their variables expanded."""

    variables: dict[str, list[str]] = field(default_factory=dict)  # only an array has several words
    notes: list[str] = field(default_factory=list)
    commands: list[list[str]] = field(default_factory=list)
    _words: list[str] = field(default_factory=list)  # of the command being read
    _word: str | None = None  # the one being read; None between words
    _array: str | None = None  # the one being assigned, with a + if it is being added to
    _has_branches: bool = False

    def read(self, text: str) -> "Script":
        """Add the text's commands and variables, and return this script."""
        position = 0
        while position < len(text):
            if text[position] == "#" and self._word is None:
                position = _end_of_line(text, position)
                continue
            token = TOKEN.match(text, position)
            if not token:
                raise Unreadable(_line_number(text, position), "a quote is never closed")
            kind = token.lastgroup or ""
            self._take(kind, token[kind])
            if self._is_too_long():
                raise Unreadable(_line_number(text, position), "this is too long for a command")
            position = token.end()
        self._array = None  # one that is never closed is taken for a command
        self._end_word()
        self._end_command()
        return self

    def expanded(self, text: str) -> str:
        """Replace variables and escapes, as a shell does inside double quotes."""
        length = 0

        def meaning(match: re.Match[str]) -> str:
            nonlocal length
            if match["escaped"]:
                value = match["escaped"].strip("\n")
            else:
                value = " ".join(self._value_of(match[0]))
            length += len(value)
            # Stop growing once the word is sure to be too long.
            return value if length <= 2 * LONGEST_WORD else ""

        return ESCAPE_OR_VARIABLE.sub(meaning, text)

    def _is_too_long(self) -> bool:
        count = len(self._words) + len(self.commands)
        return len(self._word or "") > LONGEST_WORD or count > MOST_WORDS

    def _take(self, kind: str, text: str) -> None:
        """Act on one token. `kind` names its group in TOKEN."""
        if kind == "end":
            self._take_separator(text)
        elif kind == "gap":
            self._end_word()
        elif kind == "redirection":
            self._end_word()
            note = f"`{text.strip()}` is left out: the logs task shows the server's output."
            self.notes.append(note)
        elif kind == "variable" or WHOLE_ARRAY.fullmatch(text):
            self._take_variable(text)
        elif kind in ("double", "curly_double"):
            self._extend_word(self.expanded(text))
        elif kind == "plain" and self._word is None:
            self._extend_word(LEADING_DASH.sub("--", text))
        else:
            self._extend_word(text)

    def _take_separator(self, separator: str) -> None:
        if separator == "(" and (assignment := ARRAY_ASSIGNMENT.fullmatch(self._word or "")):
            self._array = assignment[1]
            self._word = None
            self._words = []
            return
        self._end_word()
        if self._array is None:
            self._end_command()
        elif separator == ")":
            self._end_array(self._array)

    def _take_variable(self, reference: str) -> None:
        """Add a variable's value, split into words where a shell would split it."""
        values = self._value_of(reference)
        is_array = "[@]" in reference
        is_assigned = ASSIGNMENT.match(self._word or "")
        is_unknown = UNKNOWN in "".join(values)
        if not (is_array or is_assigned or is_unknown):
            values = " ".join(values).split()
        for index, value in enumerate(values):
            if index > 0:
                self._end_word()
            self._extend_word(value)

    def _value_of(self, reference: str) -> list[str]:
        """The words that `$name`, `${name}` or `${name:-default}` stands for."""
        match = REFERENCE.fullmatch(reference)
        if not match:
            return [UNKNOWN + reference]
        name = match["bare"] or match["braced"]
        if name in self.variables:
            return self.variables[name]
        default = match["default"]
        if default is not None and "$" not in default.replace("$HOME", ""):
            self.notes.append(f"${name} is not set here, so its default is taken.")
            return [default.replace("$HOME", "~")]
        return ["~"] if name == "HOME" else [UNKNOWN + reference]

    def _extend_word(self, text: str) -> None:
        self._word = (self._word or "") + text

    def _end_word(self) -> None:
        if self._word is not None:
            self._words.append(self._word)
        self._word = None

    def _end_array(self, target: str) -> None:
        name = target.removesuffix("+")
        earlier = self.variables.get(name, []) if target.endswith("+") else []
        self.variables[name] = earlier + self._words
        self._words = []
        self._array = None

    def _end_command(self) -> None:
        words = self._words
        self._words = []
        if not words:
            return
        self._assign(_assigned_by(words))
        if words[0] in ("if", "case"):
            self._has_branches = True
        if words[0].startswith("-") and self.commands:
            self.commands[-1] += words  # its lines lost their backslashes, or never had any
        else:
            self.commands.append(words)

    def _assign(self, values: dict[str, list[str]]) -> None:
        for name, value in values.items():
            if self._has_branches and name in self.variables:
                self.notes.append(
                    f"${name} is set more than once and no condition is tested, "
                    "so its last value is taken."
                )
            self.variables[name] = value


def _assigned_by(words: list[str]) -> dict[str, list[str]]:
    """The variables that a command sets, if it does nothing else."""
    if words[0] in DECLARING:
        words = words[1:]
    values = {}
    for word in words:
        assignment = ASSIGNMENT.fullmatch(word)
        if not assignment:
            return {}
        name, value = assignment.groups()
        values[name] = [value]
    return values


def _end_of_line(text: str, position: int) -> int:
    newline = text.find("\n", position)
    return len(text) if newline == -1 else newline


def _line_number(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1
