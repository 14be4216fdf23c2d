"""llama.cpp's router: its file of presets, and the command that names that file."""

import configparser
import re
from dataclasses import replace

from llamawright.agent.engines import flags
from llamawright.agent.engines.engine import Spelling
from llamawright.importer import exposure, variables
from llamawright.importer.invocation import USUAL_PORT, Front, Invocation, server_name
from llamawright.importer.paths import outside
from llamawright.importer.surroundings import Surroundings
from llamawright.importer.words import Unreadable

SECTION = re.compile(r"^\[[^\]\n]+\][ \t]*$", re.MULTILINE)
MODEL_KEY = re.compile(r"^(m|model|hf|hf-repo|LLAMA_ARG_MODEL)[ \t]*=", re.MULTILINE)
SHORT_FLAG = re.compile(r"[a-z]{1,5}")
SHARED = "*"
PREAMBLE = "(before the first section)"
USUAL_MAX_LOADED = "4"
ONLY_FOR_THE_ROUTER = ("load-on-startup", "stop-timeout", "dedup-cache-models", "version")
PRESETS_FLAG = "--models-preset"


def are_presets(text: str) -> bool:
    return bool(SECTION.search(text) and MODEL_KEY.search(text))


def in_presets(text: str, front: Front | None = None) -> list[Invocation]:
    sections = _sections(text)
    shared = sections.pop(SHARED, {})
    front = front or Front("127.0.0.1", str(USUAL_PORT), USUAL_MAX_LOADED)
    invocations = []
    for name, section in sections.items():
        invocation = Invocation([], name=server_name(name), names=[name], front=front)
        for key, value in (*shared.items(), *section.items()):
            _take(invocation, key, value)
        invocations.append(invocation)
    return invocations


def with_its_presets(router: Invocation, around: Surroundings) -> list[Invocation]:
    """Turn a router's command into one for each model, if the presets can be found."""
    groups = variables.groups_of(replace(router, notes=[]))
    given = {group[0]: group[-1] for group in groups}
    if not any(map(variables.ROUTER_FLAG.match, given)):
        return [router]
    path = given.get(PRESETS_FLAG, "")
    text = path and (around.text_of(path) or around.text_of(outside(path, router)))
    if not text:
        router.notes.append(
            f"This starts a router, whose models are in {path or given.get('--models-dir')}. "
            "Put a copy of that beside the file that you import, and import it again; "
            "or name each model with add-model."
        )
        return [router]
    front = _front_of(router, groups, given.get("--models-max", USUAL_MAX_LOADED))
    is_for_models = re.compile(r"(?!--host$|--port$|--api-key)").match
    for_models = flags.words_of(group for group in groups if is_for_models(group[0]))
    shared = {name: value for name, value in router.environment.items() if "LLAMA_" not in name}
    invocations = in_presets(text, front)
    for invocation in invocations:
        invocation.args += for_models  # the command line has the last word
        invocation.origin = router.origin
        invocation.folder = router.folder
        invocation.backend = router.backend
        invocation.environment = shared | invocation.environment
        if router.container:
            invocation.container = replace(router.container, image="", shares_the_network=True)
    return invocations


def _front_of(router: Invocation, groups: list[Spelling], max_loaded: str) -> Front:
    notes = list(router.notes)
    address = exposure.address_of(router, groups, notes)
    limit = max_loaded.lstrip("0") if max_loaded.isdecimal() else USUAL_MAX_LOADED
    front = Front(address["listen"], address["port"], limit or None, notes=notes)
    front.has_key = address["api_key"] == "true" if "api_key" in address else None
    if front.has_key:
        front.notes.append("The router's key is not copied. To keep it, give it in `door.keys`.")
    return front


def _sections(text: str) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(
        delimiters=("=",),
        inline_comment_prefixes=(";", "#"),
        strict=False,
        interpolation=None,
        default_section=PREAMBLE,
    )
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    lines = [f"[{PREAMBLE}]", *(line.strip() for line in text.splitlines())]
    try:
        parser.read_string("\n".join(lines))
    except configparser.ParsingError as error:
        raise Unreadable(error.errors[0][0] - 1, "this is not `key = value`") from None
    return {name: dict(parser[name]) for name in parser.sections()}


def _take(invocation: Invocation, key: str, value: str) -> None:
    if key == "alias":
        invocation.names += [alias.strip() for alias in value.split(",") if alias.strip()]
    elif key == "sleep-idle-seconds":
        invocation.idle_seconds = value if value.isdecimal() and value.strip("0") else None
    elif key.startswith(variables.PREFIX):
        invocation.environment[key] = value
    elif key not in (*ONLY_FOR_THE_ROUTER, "host", "port"):
        invocation.args += variables.flag_with(_spelt(key), value, key, invocation.notes) or ()


def _spelt(key: str) -> str:
    known = {*flags.WITH_A_VALUE, *flags.SWITCHES}
    is_long = f"--{key}" in known or key in variables.WITH_AN_OPPOSITE + variables.OTHER_SWITCHES
    is_short = f"-{key}" in known or (SHORT_FLAG.fullmatch(key) and key != "model")
    return f"-{key}" if is_short and not is_long else f"--{key}"
