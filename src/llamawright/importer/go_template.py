"""Ollama's TEMPLATE, which is in Go's language, as a Jinja template that writes the same prompt.

Only plain conversations are translated: no tools, thinking or infill.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

TEXT = r'"(?:[^"\\\n]|\\.)*+"|`[^`]*+`'
ACTION = re.compile(rf"\{{\{{(-\s)?((?:{TEXT}|[^\"`{{}}])*?)(\s-)?\}}\}}")
WORD = re.compile(rf"{TEXT}|:=|[(),]|[$.\w]+|\S")
SPACE = " \t\r\n"
LONGEST = 1 << 14
OPERATORS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
OF_A_MESSAGE = {"Role": "role", "Content": "content"}
OF_A_CHAT = {"System": "g.system", "Messages": "g.all", "Prompt": "''", "Response": "''"}
OF_A_TURN = {name: f"g.{name.lower()}" for name in ("System", "Prompt", "Response")}

# Ollama joins neighbouring messages of one role before it fills in a template.
JOINING = (
    "{% set g = namespace(all=[], system='', prompt='', response='') %}"
    "{% for m in messages %}{% if g.all and g.all[-1].role == m.role %}"
    "{% set g.all = g.all[:-1] + "
    r"[{'role': m.role, 'content': g.all[-1].content + '\n\n' + m.content}] %}"
    "{% else %}{% set g.all = g.all + [m] %}{% endif %}{% endfor %}"
)
GATHERING_THE_SYSTEM = (
    "{% for m in g.all %}{% if m.role == 'system' %}"
    r"{% set g.system = g.system + ('\n\n' if g.system else '') + m.content %}"
    "{% endif %}{% endfor %}"
)
BEFORE_A_TURN = (
    "{% for m in g.all %}"
    "{% if (m.role == 'system' and g.prompt) or (m.role in ['system', 'user'] and g.response) %}"
)
AFTER_A_TURN = (
    "{% set g.system = '' %}{% set g.prompt = '' %}{% set g.response = '' %}{% endif %}"
    "{% if m.role == 'system' %}{% set g.system = m.content %}"
    "{% elif m.role == 'user' %}{% set g.prompt = m.content %}"
    "{% elif m.role == 'assistant' %}{% set g.response = m.content %}{% endif %}{% endfor %}"
)


class Untranslatable(Exception):
    """Its text is the part of the template that has no translation."""


def as_jinja(template: str) -> str:
    if len(template) > LONGEST:
        raise Untranslatable("so much text")
    pieces = list(_pieces(template))
    try:
        return _whole(pieces)
    except (IndexError, ValueError, RecursionError):
        raise Untranslatable("an action that is not well formed") from None


Piece = str | list[str]  # text, or the words of an action


def _whole(pieces: list[Piece]) -> str:
    if _places_of("Messages", pieces):
        system = GATHERING_THE_SYSTEM if _places_of("System", pieces) else ""
        return JOINING + system + _Writer(OF_A_CHAT).text_of(pieces)
    # The older kind is filled in once for each turn, and the last ends where the answer begins.
    if not _places_of("Response", pieces):
        pieces = [*pieces, [".Response"]]
    end = _places_of("Response", pieces)[0]
    opening = pieces[: end + (len(pieces[end]) == 1)]
    turn = _Writer(OF_A_TURN).text_of(pieces)
    last_turn = _Writer(OF_A_TURN).text_of(opening, is_cut=True)
    return JOINING + BEFORE_A_TURN + turn + AFTER_A_TURN + last_turn


def _places_of(name: str, pieces: list[Piece]) -> list[int]:
    return [
        index
        for index, piece in enumerate(pieces)
        if isinstance(piece, list) and {f".{name}", f"$.{name}"} & set(piece)
    ]


def _pieces(template: str) -> Iterator[Piece]:
    position, trims = 0, False
    for action in (*ACTION.finditer(template), None):
        text = template[position : action.start() if action else None]
        if "{{" in text:
            raise Untranslatable("an action that is never closed")
        text = text.lstrip(SPACE) if trims else text
        if text := text.rstrip(SPACE) if action and action[1] else text:
            yield text
        if action:
            position, trims = action.end(), bool(action[3])
            if not action[2].strip().startswith("/*"):
                yield WORD.findall(action[2])


@dataclass
class _Writer:
    fields: dict[str, str]
    endings: list[str] = field(default_factory=list)  # of the blocks that are open

    def text_of(self, pieces: list[Piece], is_cut: bool = False) -> str:
        parts = [
            f"{{{{ {_literal(piece)} }}}}" if isinstance(piece, str) else self._action(list(piece))
            for piece in pieces
        ]
        if self.endings and not is_cut:
            raise Untranslatable("a block with no `end`")
        return "".join(parts + [f"{{% {ending} %}}" for ending in reversed(self.endings)])

    def _action(self, words: list[str]) -> str:
        match words:
            case ["end"]:
                return f"{{% {self.endings.pop()} %}}"
            case ["else"] if self.endings[-1] == "endif":
                return "{% else %}"
            case ["else", "if", *condition]:
                return f"{{% elif {self._value(condition)} %}}"
            case ["if", *condition]:
                self.endings.append("endif")
                return f"{{% if {self._value(condition)} %}}"
            case ["range", *variables, ".Messages" | "$.Messages"]:
                return self._loop(variables)
            case [name, ":=", *value]:
                return f"{{% set {_variable(name)} = {self._value(value)} %}}"
            case [only]:
                return f"{{{{ {self._operand(only)} }}}}"
        raise Untranslatable(f"`{' '.join(words)}`")

    def _loop(self, variables: list[str]) -> str:
        names = [_variable(word) for word in variables if word not in (",", ":=")]
        self.endings.append("endfor")
        values = zip(reversed(names), ("m", "loop.index0"), strict=False)
        return "{% for m in g.all %}" + "".join(f"{{% set {a} = {b} %}}" for a, b in values)

    def _value(self, words: list[str]) -> str:
        """Translate a function and its arguments, up to the bracket that closes them."""
        function = words.pop(0) if words[0].isalpha() and len(words) > 1 else None
        values = []
        while words and (word := words.pop(0)) != ")":
            values.append(self._value(words) if word == "(" else self._operand(word))
        match function, values:
            case None, [value]:
                return value
            case "and" | "or", [_, _, *_]:
                return f"({f' {function} '.join(values)})"
            case "not", [value]:
                return f"(not {value})"
            case "len", [value]:
                return f"({value} | length)"
            case "slice", [value, start]:
                return f"{value}[{start}:]"
            case str(name), [left, right] if name in OPERATORS:
                return f"({left} {OPERATORS[name]} {right})"
        raise Untranslatable(f"`{function or 'a list of values'}`")

    def _operand(self, word: str) -> str:
        if word.isascii() and word.isdigit():
            return word
        if word[0] in '"`':
            return _literal(json.loads(word) if word[0] == '"' else word[1:-1])
        owner, _, name = word.partition(".")
        is_in_a_loop = "endfor" in self.endings
        if name in self.fields and (owner == "$" or not (owner or is_in_a_loop)):
            return self.fields[name]
        if name in OF_A_MESSAGE and is_in_a_loop:
            return f"{_variable(owner) if owner else 'm'}.{OF_A_MESSAGE[name]}"
        return _variable(word)


def _variable(word: str) -> str:
    if not re.fullmatch(r"\$\w+", word, re.ASCII):
        raise Untranslatable(f"`{word}`")
    return f"v_{word[1:]}"


def _literal(text: str) -> str:
    if re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", text):
        raise Untranslatable("a control character")
    return json.dumps(text, ensure_ascii=False)
