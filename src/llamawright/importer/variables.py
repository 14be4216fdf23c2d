"""An invocation's flags, from its arguments and from the variables that stand for some."""

import re
from itertools import pairwise

from llamawright.agent.engines import flags
from llamawright.agent.engines.engine import Spelling
from llamawright.config.consistency import IDENTIFIER
from llamawright.importer.invocation import Invocation
from llamawright.importer.words import MAYBE, SECRET_NAME, SPREAD, UNKNOWN

PREFIX = "LLAMA_ARG_"
KEY_VARIABLES = ("LLAMA_API_KEY", "LLAMA_ARG_API_KEY", "LLAMA_ARG_API_KEY_FILE")
PASSWORD_IN_A_URL = re.compile(r"://[^/\s]*@")
ROUTER_FLAG = re.compile(r"--(no-)?models-")
JOINED_TO_ITS_VALUE = re.compile(r"--[a-z][\w-]*=")
# The other spellings of the flags that take one value and have no entry in `flags.WITH_A_VALUE`.
SPELLINGS = {
    "--model": ("-m",),
    "--hf-repo": ("-hf", "-hfr"),
    "--model-draft": ("-md", "--spec-draft-model"),
    "--mmproj": ("-mm",),
    **dict.fromkeys(("--host", "--port", "--api-key", "--api-key-file"), ()),
}
LONG_SPELLING = {each: flag for flag, others in SPELLINGS.items() for each in (flag, *others)}
OURS_TO_SET = ("PATH", "HOME", "LD_LIBRARY_PATH", "LLAMA_CACHE", "HF_HOME")
# Every other variable is named after its flag.
OTHER_NAMES = {
    "batch": "batch-size",
    "ubatch": "ubatch-size",
    "n-parallel": "parallel",
    "checkpoint-min-spacing-nt": "checkpoint-min-step",
    "rope-scaling-type": "rope-scaling",
    "fit-estimate": "fit-print",
    "static-path": "path",
    "think": "reasoning-format",
    "think-budget": "reasoning-budget",
    "think-budget-message": "reasoning-budget-message",
    "spec-draft-hf-repo": "hf-repo-draft",
    "spec-draft-cache-type-k": "cache-type-k-draft",
    "spec-draft-cache-type-v": "cache-type-v-draft",
}
# Switches that `--no-NAME` turns off.
WITH_AN_OPPOSITE = """
    jinja mmap slots ui webui kv-unified kv-offload repack context-shift cont-batching
    mmproj-auto mmproj-offload perf cache-prompt cache-idle-slots prefill-assistant show-timings
""".split()  # noqa: SIM905
OTHER_SWITCHES = """
    props swa-full cpu-moe backend-sampling reuse-port offline skip-chat-parsing
    log-prefix log-timestamps
""".split()  # noqa: SIM905
ON = ("1", "true", "on", "enabled")
OFF = ("0", "false", "off", "disabled")


def groups_of(invocation: Invocation) -> list[Spelling]:
    """Each flag with its values. An unknown word that may hold flags is a group of its own."""
    given = _grouped(invocation.args)
    overridden = {meaning_of(group) for group in given if not group[0].startswith(MAYBE)}
    groups: list[Spelling] = []
    for name, value in invocation.environment.items():
        if name in KEY_VARIABLES:
            groups += [("--api-key", "")] if value else []
        elif name.startswith(PREFIX) and not SECRET_NAME.search(name):
            group = _as_flag(name, value, invocation.notes)
            groups += [group] if group and meaning_of(group) not in overridden else []
    return groups + given


def meaning_of(group: Spelling) -> str:
    """One name for all the spellings of a group's flag."""
    flag = group[0].removeprefix(MAYBE)
    return LONG_SPELLING.get(flag) or flags.setting_of((flag,)) or flag.replace("--no-", "--", 1)


def carried_over(environment: dict[str, str], notes: list[str]) -> dict[str, str]:
    """Return the variables that the new server keeps. Those that stand for no flag get a note."""
    kept = {}
    for name, value in environment.items():
        if SECRET_NAME.search(name) or PASSWORD_IN_A_URL.search(value):
            notes.append(f"${name} is not copied, since a host file holds no secret.")
        elif name.startswith(PREFIX):
            continue
        elif UNKNOWN in value or "~/" in value:
            notes.append(f"${name} is left out: its value is not known.")
        elif name in OURS_TO_SET or not IDENTIFIER.fullmatch(name):
            notes.append(f"${name} is left out: the new server has no use for it.")
        else:
            kept[name] = value
    return kept


def _grouped(args: list[str]) -> list[Spelling]:
    groups: list[Spelling] = []
    for word in _with_values_apart(args):
        last = groups[-1] if groups else ()
        awaits_value = len(last) == 1 and (
            last[0] in flags.WITH_A_VALUE or last[0] in LONG_SPELLING
        )
        stands_alone = word.startswith(MAYBE) or (last and _is_complete(last, word))
        if last and (awaits_value or not (flags.FLAG.fullmatch(word) or stands_alone)):
            groups[-1] += (word,)
        else:
            groups.append((flags.name_of((word,)),))
    return groups


def _is_complete(group: Spelling, next_word: str) -> bool:
    """Whether an unknown word follows all that a flag needs, as in `-c 4096 "$@"`."""
    if group[0].startswith(UNKNOWN):
        return True
    if next_word in (f"{SPREAD}$@", f"{SPREAD}$*"):
        return True
    has_no_value = _is_a_switch(group[0]) and not _takes_on_or_off(group[0])
    return next_word.startswith(UNKNOWN) and (len(group) > 1 or has_no_value)


def _with_values_apart(args: list[str]) -> list[str]:
    """Split each `--flag=value` in two, unless it is itself the value of a flag."""
    words = []
    for previous, word in pairwise(["", *args]):
        if JOINED_TO_ITS_VALUE.match(word) and previous not in flags.WITH_A_VALUE:
            words += word.split("=", 1)
        else:
            words.append(word)
    return words


def _is_a_switch(flag: str) -> bool:
    name = flag.lstrip("-")
    is_listed = flag in flags.SWITCHES or name in WITH_AN_OPPOSITE or name in OTHER_SWITCHES
    return is_listed or name.startswith("no-")


def _takes_on_or_off(flag: str) -> bool:
    return flag.lstrip("-") in ("flash-attn", "fa")


def _as_flag(variable: str, value: str, notes: list[str]) -> Spelling | None:
    name = variable.removeprefix(PREFIX).removeprefix("ENDPOINT_")
    name = name.lower().replace("_", "-")
    return flag_with(f"--{OTHER_NAMES.get(name, name)}", value, f"${variable}", notes)


def flag_with(flag: str, value: str, written_as: str, notes: list[str]) -> Spelling | None:
    """Spell a flag whose value was given apart from it, as even a switch's is there."""
    name = flag.lstrip("-")
    if not _is_a_switch(flag) or _takes_on_or_off(flag):
        return (flag, value)
    if value.lower() in ON:
        return (flag,)
    if value.lower() in OFF:
        return (f"--no-{name}",) if name in WITH_AN_OPPOSITE else None
    notes.append(f"{written_as} is left out, since `{value}` is neither on nor off to the engine.")
    return None
