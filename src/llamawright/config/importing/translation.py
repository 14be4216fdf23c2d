"""From one invocation to a server in a host file. Whatever is not carried over gets a note."""

import re
import shlex
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from llamawright.agent.door_spec import MODEL_NAME
from llamawright.agent.engines import flags
from llamawright.agent.engines.engine import Spelling
from llamawright.config.consistency import UNSUPPORTED_FLAGS
from llamawright.config.importing import dialects, variables
from llamawright.config.importing.flag_reader import FlagReader
from llamawright.config.importing.invocation import Front, Invocation
from llamawright.config.importing.words import UNKNOWN

KEY_FLAGS = ("--api-key", "--api-key-file")
TOKEN_FLAGS = ("-hft", "--hf-token")
JOINED_TO_ITS_VALUE = re.compile(r"--[a-z][\w-]*=")
SCRIPT_ARGUMENTS = (f"{UNKNOWN}$@", f"{UNKNOWN}$*")
BACKEND_SIGNS = {"vulkan": "vulkan", "hip": r"rocm|\bhip_|\bhsa_", "cuda": "cuda"}
GPU_SETTINGS = ("gpu_layers", "cpu_moe_layers", "override_tensors")


@dataclass
class Imported:
    engine: str
    args: list[str]
    notes: list[str]
    backend: str
    block: dict[str, Any]  # as it is to be written
    front: Front | None = None


def translate(invocation: Invocation, engine: str | None = None) -> Imported:
    """Make a server of an invocation. Its flags tell the engine, unless one is given."""
    notes = list(invocation.notes)
    environment, from_variables = variables.split_environment(invocation.environment, notes)
    given = _grouped(invocation.args)
    groups = _not_overridden(from_variables, given) + given
    has_key = _gets_a_key(invocation, groups, notes)
    groups = _keepable(groups, notes)
    engine = engine or dialects.engine_of(invocation.origin, groups)
    groups = dialects.as_spelt_today(engine, groups, notes)

    reader = FlagReader(invocation, list(groups), notes)
    block = reader.models()
    block |= reader.address(has_key)
    block |= reader.settings(engine)
    block |= _wrapper_setting(invocation.wrapper, notes)
    if environment:
        block["environment"] = environment
        notes.append(f"{', '.join(environment)} is carried over in `environment`.")
    if invocation.idle_seconds:
        block["idle_unload"] = invocation.idle_seconds
    if invocation.front:
        block |= _at_the_door(invocation, notes)
    return Imported(
        engine=engine,
        args=list(flags.words_of(groups)),
        notes=[note.replace(UNKNOWN, "") for note in dict.fromkeys(notes)],
        backend=_backend(invocation, block),
        block=block,
        front=invocation.front,
    )


def _at_the_door(invocation: Invocation, notes: list[str]) -> dict[str, Any]:
    """The keys `aliases` and `pinned`."""
    block: dict[str, Any] = {}
    names = [name for name in dict.fromkeys(invocation.names) if name != invocation.name]
    if aliases := [name for name in names if re.fullmatch(MODEL_NAME, name)]:
        block["aliases"] = aliases
    if unfit := [name for name in names if name not in aliases]:
        notes.append(f"These names cannot be aliases; one can be the `alias`: {', '.join(unfit)}.")
    if invocation.is_pinned:
        block["pinned"] = "true"
    return block


def _grouped(args: list[str]) -> list[Spelling]:
    """Each flag with its values."""
    groups = []
    for group in flags.by_flag(_with_values_apart(args)):
        with_hyphens = (flags.name_of(group), *group[1:])
        groups += _unknown_words_apart(with_hyphens)
    return groups


def _with_values_apart(args: list[str]) -> list[str]:
    """Split each `--flag=value` in two, unless it is itself the value of a flag."""
    words = []
    for previous, word in pairwise(["", *args]):
        if JOINED_TO_ITS_VALUE.match(word) and previous not in flags.WITH_A_VALUE:
            words += word.split("=", 1)
        else:
            words.append(word)
    return words


def _unknown_words_apart(group: Spelling) -> list[Spelling]:
    """Split off unknown words that follow all that a flag needs, as in `-c 4096 "$@"`."""
    flag, *values = group
    if not values:
        return [group]
    has_no_value = flag in flags.SWITCHES or values[0] in SCRIPT_ARGUMENTS
    words_needed = 1 if has_no_value else 2
    for index in range(words_needed, len(group)):
        if group[index].startswith(UNKNOWN):
            return [group[:index], group[index:]]
    return [group]


def _not_overridden(from_variables: list[Spelling], given: list[Spelling]) -> list[Spelling]:
    """The flags from variables that the command line does not also set."""
    overridden = {_setting_or_flag(group) for group in given}
    return [group for group in from_variables if _setting_or_flag(group) not in overridden]


def _setting_or_flag(group: Spelling) -> str:
    return flags.setting_of(group) or group[0]


def _gets_a_key(invocation: Invocation, groups: list[Spelling], notes: list[str]) -> bool:
    """Whether the command has an API key, or an environment file that may hold one."""
    has_key_flag = any(group[0] in KEY_FLAGS for group in groups)
    has_key = has_key_flag or "LLAMA_API_KEY" in invocation.environment
    if not invocation.has_environment_file:
        return has_key
    notes.append(
        "Its environment file is not read. Carry over any LLAMA_ARG_* variable in it by hand."
    )
    if not has_key:
        notes.append(
            "That file may hold an API key, so the server gets one. "
            "If yours has none: `api_key: false`."
        )
    return True


def _keepable(groups: list[Spelling], notes: list[str]) -> list[Spelling]:
    """The flags that a host file can hold. Each of the others gets a note."""
    kept = []
    for group in groups:
        flag = group[0]
        text = " ".join(group)
        if flag in KEY_FLAGS:
            notes.append(
                f"{flag} is not copied. "
                "The server gets a new key, or keeps yours if it takes over from it."
            )
        elif flag in TOKEN_FLAGS:
            notes.append(f"{flag} is not copied: set $HF_TOKEN, or `hf_token`.")
        elif UNKNOWN in text:
            notes.append(f"`{text}` is left out, since the value in it is not known.")
        elif flag in UNSUPPORTED_FLAGS:
            notes.append(
                f"`{text}` is left out: put a reverse proxy in front of the server for that."
            )
        elif not flag.startswith("-"):
            notes.append(f"`{text}` is left out, since it belongs to no flag.")
        else:
            kept.append(group)
    return kept


def _wrapper_setting(wrapper: list[str], notes: list[str]) -> dict[str, list[str]]:
    if not wrapper:
        return {}
    if UNKNOWN in "".join(wrapper):
        notes.append(f"`{' '.join(wrapper)}` is left out, since the value in it is not known.")
        return {}
    notes.append(
        f"`{shlex.join(wrapper)}` is carried over as `wrapper`; check that it suits the host."
    )
    return {"wrapper": wrapper}


def _backend(invocation: Invocation, block: dict[str, Any]) -> str:
    """Guess the backend from the program's path or image, its variables and its GPU settings."""
    if block.get("gpu_layers") == "0":
        return "cpu"
    placements = block.get("override_tensors", ())
    evidence = " ".join([invocation.origin, *invocation.environment, *placements])
    for backend, sign in BACKEND_SIGNS.items():
        if re.search(sign, evidence, re.IGNORECASE):
            return backend
    uses_a_gpu = any(setting in block for setting in GPU_SETTINGS)
    return "auto" if uses_a_gpu else "cpu"
