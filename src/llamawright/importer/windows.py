"""A command from a Windows batch file or from PowerShell."""

import re
import shlex

import mslex

from llamawright.importer.invocation import SERVER, Invocation
from llamawright.importer.shell.state import State
from llamawright.importer.starts import in_words
from llamawright.importer.surroundings import Surroundings
from llamawright.importer.words import SPREAD, UNKNOWN, Unreadable

SIGN = re.compile(
    rf"(?<![\w$])[A-Z]:\\\w|\bllama(-server)?\.exe|\.\\{SERVER}|^@echo off|{SERVER}.* \^$", re.M
)
POWERSHELL_SIGN = re.compile(r"`[ \t]*$|^\s*\$[\w:]+\s*=|^\s*& ", re.MULTILINE)
BATCH_SET = re.compile(r"""\bset\s+(/[ap]\s+)?("?)(\w+)=(.*)""", re.IGNORECASE)
BATCH_VARIABLE = re.compile(r"%%|%~\w*\d|%[\d*]|[%!](\w+)(:[^%]*)?[%!]")
POWERSHELL_SET = re.compile(r"\$((?:env:)?\w+)\s*(\+?)=\s*(.*)", re.IGNORECASE)
POWERSHELL_VARIABLE = re.compile(r"'[^']*'|\$\{?((?:env:)?\w+)\}?|[$@]\([^)]*\)|(?<!\S)@\w+")
BRANCHING = re.compile(r"^\s*@?(if|for|goto|call|switch|foreach|while)\b", re.I | re.M)
COMMENT = re.compile(r"\s*(@?rem\b|::|#|@?echo\b|Write-)", re.IGNORECASE)
PATH = re.compile(r"([A-Za-z]:|\.{0,2})\\[\w\\. -]*|.*\.(gguf|jinja|json|txt|exe)", re.DOTALL)


def in_windows_script(text: str, around: Surroundings) -> list[Invocation]:
    """Only straight-line scripts are followed: where one branches, what it sets is unknown."""
    is_powershell = bool(POWERSHELL_SIGN.search(text))
    branches = bool(BRANCHING.search(text))
    variables: dict[str, str] = {}
    invocations = []
    for line in re.sub(r"[\^`][ \t]*\n", " ", text).splitlines():
        if COMMENT.match(line):
            continue
        if assignment := _assignment(line, variables, is_powershell):
            name, value = assignment
            is_in_doubt = branches and (name in variables or line != line.lstrip())
            is_in_doubt = is_in_doubt or bool(BRANCHING.match(line))
            variables[name] = f"{SPREAD}%{name}%" if is_in_doubt else value
        elif "llama" in (expanded := _expanded(line, variables, is_powershell)).lower():
            environment = {
                name.removeprefix("ENV:"): value
                for name, value in variables.items()
                if re.match("ENV:|LLAMA_ARG_|LLAMA_API_KEY|GGML_|CUDA_VISIBLE", name)
            }
            invocations += in_words(
                words_of(expanded, is_powershell), around, State.of(environment)
            )
    return invocations


def _assignment(
    line: str, variables: dict[str, str], is_powershell: bool
) -> tuple[str, str] | None:
    if is_powershell:
        if not (found := POWERSHELL_SET.search(line)):
            return None
        name, adds, text = found.groups()
        is_literal = not adds and re.fullmatch(r""""[^"`]*"|'[^']*'|[\d.]+""", text.strip())
        value = _expanded(text.strip(), variables, is_powershell).strip("\"'")
        return name.upper(), value if is_literal else f"{SPREAD}${name}"
    if not (found := BATCH_SET.search(line)):
        return None
    is_computed, is_quoted, name, text = found.groups()
    value = _expanded(text.rpartition('"')[0] if is_quoted else text, variables, is_powershell)
    return name.upper(), f"{UNKNOWN}%{name}%" if is_computed else value


def _expanded(text: str, variables: dict[str, str], is_powershell: bool) -> str:
    def meaning(match: re.Match[str]) -> str:
        if match[0] == "%%" or match[0].startswith("'"):
            return match[0].replace("%%", "%")
        name = "" if not is_powershell and match[2] else (match[1] or "").upper()
        value = variables.get(name, SPREAD + "".join(match[0].split()))
        return value.replace(" ", "` ") if is_powershell else value

    return (POWERSHELL_VARIABLE if is_powershell else BATCH_VARIABLE).sub(meaning, text)


def words_of(line: str, is_powershell: bool = False) -> list[str]:
    try:
        if is_powershell:
            lexer = shlex.shlex(line.strip().removeprefix("&"), posix=True)
            lexer.escape, lexer.whitespace_split = "`", True
            words = [word.replace("` ", " ").replace('\\"', '"') for word in lexer]
        else:
            words = mslex.split(
                re.split(r"\s\d?>", line.replace("\n", " ").strip())[0], check=False
            )
    except ValueError:
        raise Unreadable(1, "a quote in a command is never closed") from None
    return [word.replace("\\", "/") if PATH.fullmatch(word) else word for word in words]
