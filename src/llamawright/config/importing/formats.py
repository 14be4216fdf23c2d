"""The kinds of file in which people keep a server's command."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

import yaml

from llamawright.config.importing.invocation import (
    Invocation,
    in_script,
    is_llama_server,
    left_out_of_container,
    without_program,
)
from llamawright.config.importing.words import UNKNOWN, Script, Unreadable
from llamawright.config.text import FENCE

UNIT_WORD = re.compile(r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[^\s\\]|\\.?)++""")
UNIT_PART = re.compile(r""""((?:[^"\\]|\\.)*+)"|'((?:[^'\\]|\\.)*+)'|((?:[^"'\\]|\\.?)++|.)""")
UNIT_ESCAPES = {"n": "\n", "t": "\t", "s": " ", "\\": "\\", '"': '"', "'": "'"}
LISTED_WORDS = re.compile(r"""\[\s*+(["'])[^"'\n]*llama[-_]server\1\s*+,.*\]""", re.DOTALL)
WINDOWS_PATH = re.compile(r"(?<!\w)[A-Z]:\\\w|llama-server\.exe")
PROGRAM_IN_A_LINE = re.compile(r"""(?<![^\s"'=\[])[^\s"'=\[]*llama[-_]server\s+-.*""", re.DOTALL)


def invocations_in(text: str) -> list[Invocation]:
    text = FENCE.sub("", text.replace(UNKNOWN, ""))
    if WINDOWS_PATH.search(text):
        text = re.sub(r"[\^`][ \t]*\n", "\\\\\n", re.sub(r"\\(?=[\w.])", "/", text))
    if re.search(r"^[ \t]*ExecStart=(?!\{)", text, re.MULTILINE):
        return _in_unit(text)
    if re.search(r"^[ \t]*(cmd|command|image|entrypoint):", text, re.MULTILINE):
        return _in_yaml(_parsed(text))
    if listed := LISTED_WORDS.search(text):
        return in_script(Script(commands=[_flat(_parsed(listed[0]))]))
    try:
        return in_script(Script().read(text))
    except Unreadable:
        if not (tail := PROGRAM_IN_A_LINE.search(text)):
            raise
        with suppress(Unreadable):  # a log's own words need not balance their quotes
            return in_script(Script().read(tail[0]))
        raise


def _in_unit(text: str) -> list[Invocation]:
    lines = "\n".join(line.strip() for line in text.splitlines() if not line.lstrip().startswith(("#", ";")))
    keys = re.findall(r"^(\w+) ?= ?(.*)", lines.replace("\\\n", " "), re.MULTILINE)
    values, user = dict(keys), dict(keys).get("User", "")
    script = Script()
    for assignment in (word for key, value in keys if key == "Environment" for word in _unit_words(value, user)):
        script.variables[assignment.partition("=")[0]] = [assignment.partition("=")[2]]
    environment = {name: value for name, (value,) in script.variables.items()}

    def expanded(word: str) -> list[str]:
        if alone := re.fullmatch(r"\$(\w+)", word):
            return environment[alone[1]].split() if alone[1] in environment else [UNKNOWN + word]
        return [re.sub(r"\$(\$|\{\w+\})", lambda found: "$" if found[1] == "$" else script.expanded(found[0]), word)]

    words = _unit_words(values.get("ExecStart", "").lstrip("-+!:"), user)
    script.commands = [command] if (command := [each for word in words for each in expanded(word)]) else []
    found = in_script(script)
    others = [key for key in values if key not in ("ExecStart", "Environment", "WorkingDirectory")]
    for each in found:
        each.environment, each.has_environment_file = environment | each.environment, "EnvironmentFile" in values
        each.folder = each.folder or next(iter(_unit_words(values.get("WorkingDirectory", ""), user)), None)
        each.notes += [f"The server gets a unit of its own, so these are left out: {', '.join(others)}."] * bool(others)
    return found


def _unit_words(line: str, user: str) -> list[str]:
    specifiers = {"%": "%", "h": "~", "u": user or f"{UNKNOWN}%u"}

    def meaning(found: re.Match[str]) -> str:
        return UNIT_ESCAPES.get(found[1], found[0]) if found[1] else specifiers.get(found[2], UNKNOWN + found[0])

    unquoted = ("".join(map("".join, UNIT_PART.findall(word))) for word in UNIT_WORD.findall(line))
    return [re.sub(r"\\(.)|%([%a-zA-Z])", meaning, word) for word in unquoted]


def _flat(words: list[Any]) -> list[str]:
    if not all(isinstance(word, str) for word in words):
        raise Unreadable(1, "its list of words holds something that is not a word")
    return words


def _parsed(text: str) -> Any:
    try:
        return yaml.load(text, yaml.BaseLoader)  # every value as text
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise Unreadable(
            mark.line + 1 if mark else 1, f"not YAML: {getattr(error, 'problem', 'it is not text')}"
        ) from None


def _in_yaml(document: Any) -> list[Invocation]:
    """A compose file or a llama-swap configuration, or some of the entries of either."""
    top = _block(document)
    entries = _block(top.get("services") or top.get("models")) or (
        {"chat": top} if {"cmd", "image", "command"} & top.keys() else top
    )
    macros = Script()
    for name, value in _block(top.get("macros")).items():
        macros.variables[name] = [_with_macros(_text(value), macros)]
    found, others = [], []
    for number, (name, entry) in enumerate(entries.items()):
        entry = _block(entry)
        its = _swapped(entry, macros, number) if "cmd" in entry else _composed(name, entry)
        found += [replace(each, name=re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-_")[:60] or "chat") for each in its]
        others += [name[:40]] * (not its)
    if found and others:
        found[0].notes.append(f"These entries start no llama-server, and are left out: {', '.join(others[:12])}.")
    return found


def _swapped(entry: dict[str, Any], macros: Script, number: int) -> list[Invocation]:
    script = _as_one_command(Script({"PORT": [str(8080 + number)]}), _with_macros(_text(entry["cmd"]), macros))
    found = in_script(script)
    others = sorted(entry.keys() - {"cmd", "env", "ttl"})
    for each in found:
        each.environment |= _environment(entry.get("env"))
        each.idle_seconds = ttl if (ttl := _text(entry.get("ttl"))).isdecimal() and ttl.strip("0") else None
        each.notes.append("Each model gets a port of its own, in place of llama-swap's one.")
        each.notes += [f"These keys of the entry are left out: {', '.join(others)}."] * bool(others)
    return found


def _as_one_command(script: Script, text: str) -> Script:
    """Its lines need no backslashes, and a comment ends with its line."""
    words = [word for words in script.read(text).commands for word in words]
    script.commands = [words] if words else []
    return script


def _with_macros(text: str, macros: Script) -> str:
    def value(found: re.Match[str]) -> str:
        return macros.variables[found[1]][0] if found[1] in macros.variables else found[0]

    if text.count("${") * max((len(each[0]) for each in macros.variables.values()), default=0) > 1 << 20:
        raise Unreadable(1, "its macros make it too long for a command")
    return re.sub(r"\$\{([\w-]+)\}", value, text)


def _composed(name: str, entry: dict[str, Any]) -> list[Invocation]:
    entry = _block(entry.get("<<")) | entry
    words = [word for key in ("entrypoint", "command") for word in _compose_words(entry.get(key))]
    image, environment = _text(entry.get("image")), _environment(entry.get("environment"))
    if not is_llama_server(image or name, words):
        return []
    found = in_script(Script(commands=[words])) if words else []
    invocation = found[0] if found else Invocation(without_program(words))
    invocation.origin += f" {image}" + " cuda" * (
        "gpus" in entry or "deploy" in entry or entry.get("runtime") == "nvidia"
    )
    invocation.environment |= environment
    invocation.has_environment_file = "env_file" in entry
    invocation.volumes += _pairs(entry.get("volumes"), "source")
    invocation.ports += _pairs(entry.get("ports"), "published")
    others = sorted(entry.keys() - {"image", "command", "entrypoint", "environment", "volumes", "ports", "<<"})
    invocation.notes.append(left_out_of_container(image or name, others))
    return [invocation]


def _compose_words(value: Any) -> list[str]:
    if isinstance(value, list):
        return [_interpolated(_text(word)) for word in value]
    return [word for words in _as_one_command(Script(), _text(value)).commands for word in words]


def _interpolated(text: str) -> str:
    return re.sub(r"\$(\$|\{[^{}]*\}|\w+)", lambda found: "$" if found[1] == "$" else Script().expanded(found[0]), text)


def _environment(value: Any) -> dict[str, str]:
    pairs = [_text(each).partition("=")[::2] for each in value] if isinstance(value, list) else _block(value).items()
    return {name: _interpolated(_text(text)) for name, text in pairs}


def _pairs(value: Any, outer: str) -> list[str]:
    """In compose's short form or its long one."""
    items = value if isinstance(value, list) else []
    return [_interpolated(_text(i) or f"{_text(_block(i).get(outer))}:{_text(_block(i).get('target'))}") for i in items]


def _block(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""
