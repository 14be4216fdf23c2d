"""Telling apart the kinds of file in which people keep a server's command."""

import re
from functools import partial
from typing import Any

from llamawright.agent.engines import flags
from llamawright.config.text import FENCE
from llamawright.importer import compose, llama_swap, windows
from llamawright.importer.invocation import (
    SERVER,
    USUAL_NAME,
    Invocation,
    of_entries,
    with_serve_joined,
)
from llamawright.importer.presets import are_presets, in_presets
from llamawright.importer.starts import in_shell_text
from llamawright.importer.surroundings import Surroundings, variables_in
from llamawright.importer.systemd import in_quadlet, in_unit
from llamawright.importer.variables import MODEL_FLAG, takes_a_value
from llamawright.importer.words import Unreadable, is_flag, without_a_shell
from llamawright.importer.yaml_values import block_of, parse_yaml

LISTED_WORDS = re.compile(
    r"""\[\s*+(["'])[^"'\n]*(llama[-_]server|\bllama\1\s*+,\s*+\1server?)\1\s*+,.*\]""", re.DOTALL
)
COMMAND = re.compile(rf"""(?<![^\s"'=\[])[^\s"'=\[]*{SERVER}[ \t]+-.*""")
# What comes before it: a time, a process's number, or a field's name.
LISTING = re.compile(
    r"^(?!\s*#).*(\b\d+:\d\d(?![\d:/.]*\S)|\d:\d\d:\d\d|argv\[\]=|\blevel=|[\u2514\u251c]\u2500)"
    r"|^\s*(\w+\s+)?\d+\s"
)
NOT_A_LISTING = re.compile(r"docker|podman|\becho\b|\btimeout\b|\btaskset\b|\bsleep\b|\* +\*")
NO_SHELL_WOULD = re.compile(r"""^[^'"$`\\]*(\s\{"|[\w.]\()""")  # bare JSON, or a bare pattern
UNIT_KEY = re.compile(r"^[ \t]*ExecStart ?=(?!\{)", re.MULTILINE)  # `systemctl show` prints the {
QUADLET = re.compile(r"^[ \t]*\[Container\]", re.MULTILINE)
YAML_KEY = re.compile(r"^[ \t]*(cmd|command|image|entrypoint):|^(services|models):", re.MULTILINE)
SCRIPT = re.compile(r"""\A\s*#!|<<-? ?['"\\]?[A-Za-z_]+['"]?(\s*[>|].*)?$""", re.MULTILINE)
PASTED_SPACES = re.compile(r"(?:^|(?<=[:=]))[ \xa0]+", re.MULTILINE)  # from a web page
ENVIRONMENT_FILE = re.compile(r"(?:[ \t]*+(?:(?:export )?\w+=.*+|#.*+)?\n)*+")
ENDS_IN_A_COMMAND = re.compile(rf"=.*{SERVER}[ \t]+-")
OTHER_KINDS = {
    "a Kubernetes manifest": r"^apiVersion:",
    "a Helm chart's values": r"^replicaCount:",
    "a Dockerfile": r"^FROM \S+",
    "a Nix expression": r"services\.llama-|\A\s*\{[^}]*\bpkgs\b[^}]*\}:|systemd\.services\.",
    "a JSON file": r'\A\s*\{\s*"(?:image|cmd|command|Id|Config)"',
    "an XML file": r"\A\s*<(\?xml|plist|Container)",
    "an Ansible playbook": r"^\s*-? *(hosts|tasks|ansible\.\w+\.\w+|community\.\w+\.\w+):",
    "a Python program": r"^(import \w+|from [\w.]+ import )",
    "a supervisord configuration": r"^\[program:",
    "a Terraform or Nomad file": r'^(resource|job) "',
    "a Makefile": r"^[\w.-]+:.*\n\t.*\$\([A-Z_]+\)",
}


def in_listing(text: str) -> list[Invocation]:
    """The servers on a text's lines, if it is a listing."""
    if listed := LISTED_WORDS.search(text):
        words = parse_yaml(listed[0])
        if not all(isinstance(word, str) for word in words):
            raise Unreadable(1, "its list of words holds something that is not a word")
        return [_invocation(with_serve_joined(words))]
    commands = []
    for line in text.splitlines():
        found = COMMAND.search(line)
        before = line[: found.start()] if found else ""
        is_listed = LISTING.search(before) and not NOT_A_LISTING.search(before)
        if found and (is_listed or (line == text.strip() and NO_SHELL_WOULD.search(found[0]))):
            end = '"' if before.endswith('"') else " ; "
            commands.append(re.split(rf"(?<!\\){end}", found[0])[0])
    return [_unquoted(command) for command in dict.fromkeys(commands)]


def _unquoted(command: str) -> Invocation:
    """Read one line. The words of a value that had spaces are joined again."""
    program, *arguments = with_serve_joined(command.split())
    words = [program]
    for flag, *values in flags.by_flag(arguments):
        if len(values) > 1 and takes_a_value(flag) and not any(map(is_flag, values)):
            values = [" ".join(values)]
        words += [flag, *(re.sub(r"^'(.*)'$", r"\1", value) for value in values)]
    return _invocation(words)


def _invocation(words: list[str]) -> Invocation:
    invocation = Invocation(args=words[1:], origin=words[0])
    invocation.lacks("The environment, which a listing does not show,")
    return invocation


def in_yaml(text: str, around: Surroundings) -> list[Invocation]:
    top = block_of(parse_yaml(text))
    entries = _entries(top)
    if any("cmd" in block_of(entry) for entry in entries.values()):
        return llama_swap.in_configuration(top, entries, around)
    return of_entries(compose.in_services(top, entries, around), around.omissions)


def _entries(top: dict[str, Any]) -> dict[str, Any]:
    """The services or models by name: of a whole file, of a part, or of one entry's body."""
    if entries := block_of(top.get("services") or top.get("models")):
        return entries
    is_one_entry = any(key in top for key in ("cmd", "image", "command"))
    return {USUAL_NAME: top} if is_one_entry else top


class OtherKind(Exception):
    """A kind of file that is not imported. Its text is the kind's name."""


def invocations_in(text: str, around: Surroundings) -> list[Invocation]:
    text = _only_fenced(text)
    script = SCRIPT.search(text)  # a here-document may be in YAML, as YAML may be in one
    if script and not YAML_KEY.search(text[: script.start()]) and "python" not in text[:40]:
        return _in_script(text, around)
    for kind, sign in OTHER_KINDS.items():
        if re.search(sign, text, re.MULTILINE):
            raise OtherKind(kind)
    if QUADLET.search(text):
        return in_quadlet(text, around)
    if UNIT_KEY.search(text):
        return in_unit(text, around)
    as_typed = PASTED_SPACES.sub(lambda spaces: " " * len(spaces[0]), text)
    if are_presets(as_typed):
        return in_presets(as_typed)
    if YAML_KEY.search(as_typed):
        return in_yaml(as_typed, around)
    if windows.SIGN.search(text):
        return windows.in_windows_script(text, around)
    if ENVIRONMENT_FILE.fullmatch(f"{text}\n") and not ENDS_IN_A_COMMAND.search(text):
        return _in_environment_file(text) or _in_script(text, around)
    return in_listing(text) or _in_script(text, around)


def _only_fenced(text: str) -> str:
    """Of a page with code blocks, keep only those. Every line keeps its number."""
    parts = FENCE.split(text)
    if len(parts) < 3:
        return "".join(parts)
    return "".join(part if n % 2 else "\n" * part.count("\n") for n, part in enumerate(parts))


def _in_environment_file(text: str) -> list[Invocation]:
    variables = variables_in(text)
    invocation = Invocation([], may_have_a_key=True)
    for name, value in variables.items():
        if value.startswith("-") and any(map(MODEL_FLAG.fullmatch, value.split())):
            invocation.args += without_a_shell(value)
        elif name.startswith(("LLAMA_", "GGML_", "CUDA_", "HIP_", "HSA_", "OMP_", "HF_")):
            invocation.environment[name] = value
        else:
            invocation.notes.append(f"${name} is left out: only the command knows what it is for.")
    invocation.notes.append("The command that goes with this file may add flags, or override it.")
    is_the_servers = invocation.args or any(name.startswith("LLAMA_ARG_") for name in variables)
    return [invocation] if is_the_servers else []


def _in_script(text: str, around: Surroundings) -> list[Invocation]:
    read = partial(in_shell_text, around=around, in_document=partial(_in_document, around=around))
    try:
        return read(text)
    except Unreadable:
        command = COMMAND.search(text)
        if not command or text.lstrip().startswith("#!"):
            raise
        if not text[: command.start()].strip():
            raise
    # Prose need not balance its quotes, so try again from the program's name.
    invocations = read("\n" * text.count("\n", 0, command.start()) + text[command.start() :])
    for invocation in invocations:
        invocation.lacks("The text before the command")
    return invocations


def _in_document(text: str, around: Surroundings) -> list[Invocation]:
    try:
        return invocations_in(text, around) if "llama" in text.lower() else []
    except (Unreadable, OtherKind):
        return []
