"""llama.cpp's router: its file of presets, and the command that names that file."""

import configparser
import re
from pathlib import Path, PurePosixPath

from llamawright.agent.engines import flags
from llamawright.config.document import LARGEST_MIB
from llamawright.config.importing import variables
from llamawright.config.importing.invocation import USUAL_PORT, Front, Invocation, server_name
from llamawright.config.importing.words import Unreadable
from llamawright.config.text import read_text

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


def with_its_presets(router: Invocation, folder: Path) -> list[Invocation]:
    """Turn a router's command into one for each model, if the presets can be found."""
    groups = flags.by_flag(tuple(router.args))
    given = {flags.name_of(group): group[-1] for group in groups}
    if PRESETS_FLAG not in given:
        return [router]
    path = folder / PurePosixPath(given[PRESETS_FLAG]).name
    if not path.is_file():
        router.notes.append(
            f"This starts a router, whose models are in {given[PRESETS_FLAG]}. "
            "Put a copy of that beside the file that you import, and import it again."
        )
        return [router]
    front = _front_of(given)
    is_for_models = re.compile(r"(?!--(no-)?models-|--host$|--port$|--api-key)").match
    for_models = flags.words_of(group for group in groups if is_for_models(flags.name_of(group)))
    invocations = in_presets(read_text(path, LARGEST_MIB), front)
    for invocation in invocations:
        invocation.args += for_models  # the command line has the last word
        invocation.origin = router.origin
        invocation.folder = router.folder
        invocation.volumes = router.volumes
        invocation.environment = router.environment | invocation.environment
    return invocations


def _front_of(given: dict[str, str]) -> Front:
    listen = given.get("--host", "localhost").replace("localhost", "127.0.0.1")
    max_loaded = given.get("--models-max", USUAL_MAX_LOADED)
    front = Front(listen, given.get("--port", str(USUAL_PORT)), max_loaded.lstrip("0") or None)
    front.has_key = any(flag.startswith("--api-key") for flag in given)
    if front.has_key:
        front.notes.append("The router's key is not copied. To keep it, give it in `door.keys`.")
    else:
        front.notes.append(
            "The router has no API key, nor has the door; `api_key: true` gives one."
        )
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
