"""Telling apart the kinds of file in which people keep a server's command."""

import re
from functools import partial

from llamawright.config.text import FENCE
from llamawright.importer import listings, windows
from llamawright.importer.invocation import Invocation
from llamawright.importer.presets import are_presets, in_presets
from llamawright.importer.starts import MODEL_FLAG, in_shell_text
from llamawright.importer.surroundings import Surroundings, variables_in
from llamawright.importer.systemd import in_quadlet, in_unit
from llamawright.importer.words import Unreadable, without_a_shell
from llamawright.importer.yaml_entries import in_yaml

UNIT_KEY = re.compile(r"^[ \t]*ExecStart ?=(?!\{)", re.MULTILINE)  # `systemctl show` prints the {
QUADLET = re.compile(r"^[ \t]*\[Container\]", re.MULTILINE)
YAML_KEY = re.compile(r"^[ \t]*(cmd|command|image|entrypoint):|^(services|models):", re.MULTILINE)
SCRIPT = re.compile(r"""\A\s*#!|<<-? ?['"\\]?[A-Za-z_]+['"]?(\s*[>|].*)?$""", re.MULTILINE)
ENVIRONMENT_FILE = re.compile(r"(?:[ \t]*+(?:(?:export )?\w+=.*+|#.*+)?\n)*+")
ENDS_IN_A_COMMAND = re.compile(r"=.*llama[-_]server[ \t]+-")
OTHER_KINDS = {
    "a Kubernetes manifest": r"^apiVersion:",
    "a Helm chart's values": r"^replicaCount:",
    "an Ollama Modelfile": r"^(PARAMETER|TEMPLATE|SYSTEM) |^FROM \S+\.gguf",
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


class OtherKind(Exception):
    """A kind of file that is not imported. Its text is the kind's name."""


def invocations_in(text: str, around: Surroundings) -> list[Invocation]:
    text = _only_fenced(text)
    if SCRIPT.search(text) and not YAML_KEY.match(text.lstrip()) and "python" not in text[:40]:
        return _in_script(text, around)
    for kind, sign in OTHER_KINDS.items():
        if re.search(sign, text, re.MULTILINE):
            raise OtherKind(kind)
    if QUADLET.search(text):
        return in_quadlet(text, around)
    if UNIT_KEY.search(text):
        return in_unit(text, around)
    if are_presets(text):
        return in_presets(text)
    if YAML_KEY.search(text):
        return in_yaml(text, around)
    if windows.SIGN.search(text):
        return windows.in_windows_script(text, around)
    if ENVIRONMENT_FILE.fullmatch(f"{text}\n") and not ENDS_IN_A_COMMAND.search(text):
        return _in_environment_file(text) or _in_script(text, around)
    return listings.in_listing(text) or _in_script(text, around)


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
        command = listings.COMMAND.search(text)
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
