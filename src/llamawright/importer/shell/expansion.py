"""From the nodes of a command to its words: quotes, variables and splitting."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from tree_sitter import Node

from llamawright.importer.shell import arithmetic
from llamawright.importer.shell.state import ARGUMENTS, FOLDER, State, Value, either_words
from llamawright.importer.shell.syntax import between, descendants, line_of, parse, text_of
from llamawright.importer.words import LONGEST_WORD, MAYBE, SECRET_NAME, SPREAD, UNKNOWN, Unreadable

# Marks within an expansion. None is left in its words.
BREAK = "\ue003"  # between words
HOLD = "\ue004"  # keeps an empty word
HOME = "\ue005"
EXPANSIONS = ("simple_expansion", "expansion", "command_substitution", "arithmetic_expansion")
QUOTES = ("string", "raw_string", "ansi_c_string")
EVERY_ITEM = re.compile(r"\$\{?(@|\w+\[@\])")
ESCAPE_OR_EXPANSION = re.compile(r"\\(.)|\$[\w{(@]|`", re.DOTALL)
INDENTED_VARIABLE = re.compile(r"(?<=\s)\$([A-Za-z_]\w*|\{\w+\})")
BRACES = re.compile(r"\{[^{}]*(,|\.\.)[^{}]*\}")
CD_AND_PWD = re.compile(
    r"(cd [^&;|>]+)(?:[&\d]?> ?(?:/dev/null|&1) ?)*&& pwd"
)  # a folder's full path
USUAL_SEPARATORS = " \t\n"
C_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", "'": "'", '"': '"'}
LONGEST_TRIMMED = 4096


@dataclass
class Expander:
    state: State
    notes: list[str] = field(default_factory=list)

    def words(self, nodes: Sequence[Node]) -> list[str]:
        """Expand a command's arguments, or an array's items."""
        words = []
        for group in _adjoining([node for node in nodes if node.type != "comment"]):
            text = "".join(self._piece(node, splits=True) for node in group)
            if BRACES.search("".join(map(_unquoted_text, group))):
                text = SPREAD + "{...}"
            words += _split(text)
        return words

    def text(self, node: Node | None) -> str:
        """Expand an assignment's value, or anything else that is not split."""
        text = self._piece(node, splits=False) if node else ""
        return _finished(text.replace(BREAK, " "))

    def _piece(self, node: Node, splits: bool) -> str:
        text = self._piece_of_any_length(node, splits)
        if len(text) > LONGEST_WORD:
            raise Unreadable(line_of(node), "this is too long for a command")
        return text

    def _piece_of_any_length(self, node: Node, splits: bool) -> str:
        source = text_of(node)
        match node.type:
            case "concatenation" | "command_name":
                return "".join(self._piece(child, splits) for child in node.children)
            case "raw_string":
                return HOLD + source[1:-1]
            case "ansi_c_string":
                return HOLD + re.sub(r"\\(.)", _c_escape, source[2:-1], flags=re.DOTALL)
            case "string":
                text = self._interpolated(node, node.start_byte + 1, node.end_byte - 1, '$`"\\')
                return text if EVERY_ITEM.search(source) else HOLD + text
            case "heredoc_body":
                return self._interpolated(node, node.start_byte, node.end_byte, "$`\\")
            case "simple_expansion":
                return self._spread(self._value(source.lstrip().lstrip("$")), source, splits)
            case "expansion":
                return self._expansion(node, splits)
            case "command_substitution":
                return self._spread((self._output(node),), "", splits)
            case "arithmetic_expansion":
                return self.calculated(node)
            case "process_substitution" | "brace_expression" | "translated_string" | "array":
                return f"{UNKNOWN}{source[:2]}..."
        return _literal(source, escapes=None)

    def _operand(self, node: Node, start: int, splits: bool) -> str:
        """Expand the end of `${name:-...}`, where bare spaces are part of the text."""
        text = ""
        for child in descendants(node, (*EXPANSIONS, *QUOTES), below=True):
            if child.type in (*EXPANSIONS, *QUOTES) and child.start_byte >= start:
                text += _bare(between(node, start, _start_of(child)), splits)
                is_misread = child.type == "raw_string" and _is_in_double_quotes(node)
                text += UNKNOWN + _shown(node) if is_misread else self._piece(child, splits)
                start = child.end_byte
        return text + _bare(between(node, start, node.end_byte - 1), splits)

    def _interpolated(self, node: Node, start: int, end: int, escapes: str) -> str:
        text = ""
        for child in node.children:
            if child.type in EXPANSIONS:
                text += self._quoted(between(node, start, _start_of(child)), escapes)
                text += self._piece(child, splits=False)
                start = child.end_byte
        return text + self._quoted(between(node, start, end), escapes)

    def _quoted(self, source: str, escapes: str) -> str:
        """The grammar misses a variable that follows the indentation of a here-document."""
        first, *rest = INDENTED_VARIABLE.split(source)
        text = _literal(first, escapes)
        for name, after in zip(rest[::2], rest[1::2], strict=True):
            text += "".join(self._value(name.strip("{}"))[:1]) + _literal(after, escapes)
        return text

    def _value(self, name: str) -> Value:
        value = self._given(name)
        if value is not None:
            return value
        if name == "HOME":
            return (HOME,)
        is_list = name in (ARGUMENTS, "*")
        return (f"{SPREAD if is_list else UNKNOWN}${name}",)

    def _given(self, name: str) -> Value | None:
        """A variable's value, or None if that is up to the script's caller."""
        variables = self.state.variables
        arguments = variables.get(ARGUMENTS)
        if name == "*":
            return arguments
        if arguments is not None and (name == "#" or name.isdecimal()) and name != "0":
            if any(word.startswith((SPREAD, MAYBE)) for word in arguments):
                return (f"{UNKNOWN}${name}",)
            return (str(len(arguments)),) if name == "#" else arguments[int(name) - 1 :][:1]
        return variables.get(name)

    def _spread(self, value: Value, source: str, splits: bool) -> str:
        """Put a value in its place. `source` tells whether all of an array's items are meant."""
        if not re.search(r"[@*]", source):
            value = value[:1]
        if not splits:
            return (BREAK if "@" in source else " ").join(HOLD + item for item in value)
        separators = self.state.variables.get("IFS") or (USUAL_SEPARATORS,)
        text = BREAK.join(value)
        if separators[0].strip() and (UNKNOWN in separators[0] or set(separators[0]) & set(text)):
            return f"{SPREAD}$IFS"
        for separator in separators[0]:
            text = text.replace(separator, BREAK)
        return re.sub(f"(?<![^{BREAK}]){UNKNOWN}(?=\\$)", SPREAD, text)

    def _expansion(self, node: Node, splits: bool) -> str:
        """Expand `${...}`."""
        subject, *rest = node.children[1:-1] or [node]
        unknown = self._spread((UNKNOWN + _shown(node),), "", splits)
        if subject.type == "subscript":
            name = text_of(subject.child_by_field_name("name"))
            index = text_of(subject.child_by_field_name("index"))
            value = self._items(name, index)
        elif subject.type in ("variable_name", "special_variable_name"):
            name = index = text_of(subject)
            value = self._value(name)
        else:
            return unknown
        if not rest:
            return self._spread(value, index, splits)
        sign, operand = text_of(rest[0]), rest[1:]
        if sign.lstrip(":") in ("-", "=", "+", "?"):
            own = self._spread(value, index, splits)
            other = self._operand(node, rest[0].end_byte, splits)
            return self._with_default(name, value, own, sign, other)
        pattern = "".join(map(self.text, operand))
        is_plain = all(each.type in ("regex", "word") for each in operand) and "$" not in pattern
        if sign[0] in "#%" and is_plain and len(value) == 1 and _is_short_and_known(value[0]):
            return self._spread((_trimmed(value[0], sign, pattern),), "", splits)
        return unknown

    def _items(self, name: str, index: str) -> Value:
        value = self._given(name)
        if value is None:
            return (f"{SPREAD}${name}",)
        if index in ("@", "*"):
            return value
        if index.isdecimal() and UNKNOWN not in "".join(value):
            return value[int(index) :][:1]
        return (f"{UNKNOWN}${name}[]",)

    def _with_default(self, name: str, value: Value, own: str, sign: str, other: str) -> str:
        """Choose the variable's `own` text or the `other`, for `${name:-other}` and its kin."""
        text = "".join(value)
        is_unsure = text.lstrip().startswith(UNKNOWN)
        is_empty = not text if sign.startswith(":") else not value
        if sign.endswith("?"):
            return own
        if sign.endswith("+"):
            if is_unsure and name in self.state.arrays:  # the idiom for an array that may be empty
                return other
            if is_unsure:
                return BREAK.join(either_words(name, _split(other), []))
            return "" if is_empty else other
        if self._given(name) is None and name != "HOME":
            is_empty = self._takes_its_default(name, other)
        elif is_unsure and MAYBE in text and _split(other):
            return f"{SPREAD}${name}"
        if is_empty and sign.endswith("="):
            self.state.assign(name, (_finished(other.replace(BREAK, " ")),))
        return other if is_empty else own

    def _takes_its_default(self, name: str, default: str) -> bool:
        """An empty default, or a secret's, is there for the caller to fill in."""
        if self.state.unread or SECRET_NAME.search(name) or not _finished(default).strip(BREAK):
            return False
        self.notes.append(f"${name} is not set here, so its default is taken.")
        return True

    def _output(self, node: Node) -> str:
        """What `$(...)` gives, for the few commands that need nothing of the machine."""
        commands = node.named_children
        words, change = [], None
        if len(commands) == 1 and commands[0].type == "command":
            words = self.words(commands[0].children)
        elif len(commands) == 1 and (change := CD_AND_PWD.fullmatch(text_of(commands[0]))):
            words = self.words(parse(change[1]).children[0].children)
        match words:
            case ["cd", *_, path] if path.startswith("/") and UNKNOWN not in path and change:
                return posixpath.normpath(path)
            case ["which", program] | ["command", "-v", program] | ["type", "-p" | "-P", program]:
                return program
            case ["pwd"]:
                return self._value(FOLDER)[0]
            case ["echo", word] if not word.startswith("-"):
                return word.rstrip("\n")
            case ["dirname", path] | ["dirname", "--", path] if _is_short_and_known(
                path
            ) and not path.endswith("/"):
                return posixpath.dirname(path) or "."
            case ["basename", path] if _is_short_and_known(path) and not path.endswith("/"):
                return posixpath.basename(path)
        return UNKNOWN + _shown(node)

    def calculated(self, node: Node) -> str:
        def lookup(name: Node) -> str:
            if name.type in EXPANSIONS:
                return self.text(name)
            return "".join(self._value(text_of(name))[:1]) or "0"

        try:
            return str(arithmetic.value_of(node, lookup))
        except ArithmeticError:
            if re.search(r"\+\+|--|(?<![=!<>])=(?!=)|<<=|>>=", text_of(node)):  # it assigns
                for name in re.findall(r"[A-Za-z_]\w*", text_of(node)):
                    self.state.forget(name)
            return UNKNOWN + "".join(text_of(node).split())


def _adjoining(nodes: Sequence[Node]) -> list[list[Node]]:
    """Group the nodes that make one word. The grammar ends one where a line is continued."""
    groups: list[list[Node]] = []
    for node in nodes:
        gap = " "
        if groups and node.parent and node.parent == groups[-1][-1].parent:
            gap = between(node.parent, groups[-1][-1].end_byte, node.start_byte)
        if gap.replace("\\\n", ""):
            groups.append([node])
        else:
            groups[-1].append(node)
    return groups


def _unquoted_text(node: Node) -> str:
    closed = (*EXPANSIONS, "string")
    words = [text_of(each) for each in descendants(node, closed) if each.type == "word"]
    return re.sub(r"\\.", "", "".join(words))


def _literal(source: str, escapes: str | None) -> str:
    """Resolve backslashes: before any character, or only before those in `escapes`."""

    def meaning(match: re.Match[str]) -> str:
        if match[1] is None:  # an expansion that the grammar missed must not pass for text
            return UNKNOWN + match[0]
        if match[1] == "\n":
            return ""
        return match[1] if escapes is None or match[1] in escapes else match[0]

    return ESCAPE_OR_EXPANSION.sub(meaning, source)


def _bare(source: str, splits: bool) -> str:
    return _literal(re.sub(r"(?<!\\)\s", BREAK, source) if splits else source, escapes=None)


def _start_of(node: Node) -> int:
    """The grammar counts the spaces before an expansion as part of it."""
    return node.end_byte - len((node.text or b"").lstrip())


def _is_in_double_quotes(node: Node | None) -> bool:
    while node and node.type in ("expansion", "concatenation"):
        node = node.parent
    return node is not None and node.type in ("string", "heredoc_body")


def _c_escape(match: re.Match[str]) -> str:
    return C_ESCAPES.get(match[1], UNKNOWN + match[0])


def _split(text: str) -> list[str]:
    return [_finished(word) for word in text.split(BREAK) if word]


def _finished(word: str) -> str:
    """A host file can name the home folder only where a path begins."""
    word = re.sub(f"(?<![^= ]){HOME}", "~", word.replace(HOLD, ""))
    return word.replace(HOME, f"{UNKNOWN}$HOME")


def _shown(node: Node) -> str:
    """Name an expansion in one word, without its arguments, which may be secret."""
    source = text_of(node).strip()
    start = re.match(r"[$({`<#!]*\s*[\w./-]*", source)
    shown = "".join(start[0].split()) if start else ""
    dots = "..." if len(shown) < len(source) - 1 else ""
    return (shown + dots + source[-1:]).replace("`", "$(", 1).replace("`", ")")


def _is_short_and_known(text: str) -> bool:
    return UNKNOWN not in text and not text.startswith(("~", HOME)) and len(text) < LONGEST_TRIMMED


def _trimmed(text: str, sign: str, pattern: str) -> str:
    """Remove what `#`, `##`, `%` or `%%` would."""
    lengths = range(len(text) + 1)
    for length in reversed(lengths) if len(sign) == 2 else lengths:
        if sign[0] == "#" and fnmatchcase(text[:length], pattern):
            return text[length:]
        if sign[0] == "%" and fnmatchcase(text[len(text) - length :], pattern):
            return text[: len(text) - length]
    return text


def interpolated(text: str, variables: dict[str, str], notes: list[str]) -> str:
    """Expand `$NAME` and `${NAME:-default}` as compose does, where `$$` is a dollar sign."""
    if "$" not in text:
        return text
    escaped = re.sub(r'[\\"`]|\$(?=\()', r"\\\g<0>", text).replace("$$", "\\$")
    assignment = parse(f'value="{escaped}"').children[0]
    return Expander(State.of(variables), notes).text(assignment.child_by_field_name("value"))
