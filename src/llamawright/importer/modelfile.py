"""An Ollama Modelfile: what it says, laid over the model that it starts from."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from llamawright.agent.models.ollama_store import OllamaModel, Weights, full_name
from llamawright.config.text import FENCE, STANDARD_INPUT
from llamawright.importer.invocation import USUAL_NAME
from llamawright.importer.words import Unreadable

COMMANDS = (
    *("FROM", "PARAMETER", "TEMPLATE", "SYSTEM", "ADAPTER", "MESSAGE"),
    *("LICENSE", "DRAFT", "RENDERER", "PARSER", "REQUIRES"),
)
FIRST_WORD = re.compile(r"^[ \t]*+([^#\s]\S*)", re.MULTILINE)
FROM = re.compile(r"^[ \t]*+FROM[ \t]++(?!\S+ +(import|AS) )\S", re.MULTILINE | re.IGNORECASE)
ONLY_OLLAMAS = re.compile(r"^[ \t]*+(PARAMETER|TEMPLATE|SYSTEM|ADAPTER|MESSAGE)\s", re.MULTILINE)
DOCKERS = re.compile(r"^(RUN|COPY|CMD|ENTRYPOINT|ENV|WORKDIR|EXPOSE|ARG|ADD)\s", re.MULTILINE)
SHOWN_NAME = re.compile(r"replace FROM with:\n# FROM (\S+)")  # as `ollama show` heads it
ROLES = ("system", "user", "assistant")


@dataclass(frozen=True)
class Command:
    line: int
    name: str
    key: str  # a parameter's name, or a message's role
    value: str


def modelfile_in(text: str) -> str | None:
    """Return the text if it is a Modelfile, or the code block in it that is, at its own line."""
    parts = FENCE.split(text)
    blocks = ["\n" * "".join(parts[:n]).count("\n") + parts[n] for n in range(1, len(parts), 2)]
    return next(filter(_is_a_modelfile, (text, *blocks)), None)


def _is_a_modelfile(text: str) -> bool:
    first = FIRST_WORD.search(text)
    if not first or first[1].upper() not in COMMANDS:
        return False
    return bool(ONLY_OLLAMAS.search(text) or (FROM.search(text) and not DOCKERS.search(text)))


def commands_in(text: str) -> list[Command]:
    commands = []
    lines = enumerate(text.split("\n"), start=1)
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        name, rest = _first_word(line)
        name, key = name.upper(), ""
        if name not in COMMANDS:
            cause = "this is no instruction of a Modelfile. A text of several lines needs quotes"
            raise Unreadable(number, cause)
        if name in ("PARAMETER", "MESSAGE"):
            key, rest = _first_word(rest)
        if name == "MESSAGE" and key not in ROLES:
            raise Unreadable(number, f"a MESSAGE begins with one of {', '.join(ROLES)}")
        if not rest.strip():
            raise Unreadable(number, f"{name} has no value")
        commands.append(Command(number, name, key, _value(number, rest, lines)))
    if not any(command.name == "FROM" for command in commands):
        raise Unreadable(1, "a Modelfile needs a FROM line")
    return commands


def _first_word(text: str) -> tuple[str, str]:
    word, rest, *_ = *text.split(maxsplit=1), "", ""
    return word, rest


def _value(number: int, start: str, lines: Iterator[tuple[int, str]]) -> str:
    """A value in quotes goes on to the first line that ends with the same quotes."""
    quote = next((mark for mark in ('"""', '"') if start.startswith(mark)), None)
    if quote is None:
        return start.strip()
    parts = [start.removeprefix(quote)]
    while not parts[-1].rstrip().endswith(quote):
        following = next(lines, None)
        if following is None:
            raise Unreadable(number, f"no line ends with the {quote} that would close this")
        parts.append(following[1])
    return "\n".join(parts).rstrip().removesuffix(quote)


def name_for(text: str, path: Path) -> str:
    """A Modelfile has no name of its own, unless `ollama show` wrote it. Its path may tell."""
    if shown := SHOWN_NAME.search(text):
        return shown[1]
    if path == STANDARD_INPUT:
        return f"{USUAL_NAME}:latest"
    title = re.sub(r"(?i)modelfile|\.(txt|md|mf)$", "", path.name)
    title = re.sub(r"[^A-Za-z0-9_.]+", "-", title).strip("-_.")
    return full_name(title or USUAL_NAME)


def model_of(
    commands: list[Command],
    name: str,
    base_at: Callable[[Command], OllamaModel],
    file_at: Callable[[Command], Weights],
) -> OllamaModel:
    """The last of an instruction counts, and each replaces what the first FROM brought."""
    first, *others = [command for command in commands if command.name == "FROM"]
    model = replace(base_at(first), name=name)
    for command in others:
        weights = file_at(command)
        is_the_model = model.files["model"].summary.is_projector
        model.files["projector"] = model.files["model"] if is_the_model else weights
        if is_the_model:
            model.files["model"] = weights
    for command in commands:
        if command.name in ("ADAPTER", "DRAFT"):
            model.files[command.name.lower()] = file_at(command)
        elif command.name in ("SYSTEM", "TEMPLATE", "RENDERER"):
            setattr(model, command.name.lower(), command.value)
    messages = [
        {"role": command.key, "content": command.value}
        for command in commands
        if command.name == "MESSAGE"
    ]
    parameters = model.parameters | _parameters(commands)
    return replace(model, parameters=parameters, messages=messages or model.messages)


def _parameters(commands: list[Command]) -> dict[str, Any]:
    parameters: dict[str, Any] = {}
    for command in commands:
        if command.name == "PARAMETER" and command.key == "stop":
            parameters.setdefault("stop", []).append(command.value)
        elif command.name == "PARAMETER":
            parameters[command.key] = _number(command)
    return parameters


def _number(command: Command) -> float:
    text = command.value.partition("#")[0].strip().lower()
    if text in ("true", "false"):
        return text == "true"
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise Unreadable(command.line, f"the parameter `{command.key}` needs a number")
    return int(number) if number.is_integer() else number
