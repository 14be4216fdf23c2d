"""An invocation's flags, from its arguments and from the variables that stand for some."""

import posixpath
import re
from itertools import pairwise

from llamawright.agent.engines import flags
from llamawright.agent.engines.engine import Spelling
from llamawright.config.consistency import IDENTIFIER
from llamawright.importer import options
from llamawright.importer.invocation import Invocation
from llamawright.importer.options import PREFIX
from llamawright.importer.paths import outside
from llamawright.importer.words import MAYBE, SECRET_NAME, SPREAD, UNKNOWN

MODEL_FLAG = re.compile(r"(-m|--model|-hfr?|--hf-repo|-mu|--model-url|--models-\w+)(=.*)?")
MODEL_VARIABLE = re.compile(r"LLAMA_ARG_(MODEL|HF_REPO)")
KEY_VARIABLES = ("LLAMA_API_KEY", "LLAMA_ARG_API_KEY", "LLAMA_ARG_API_KEY_FILE")
HOLDS_A_SECRET = re.compile(r"://[^/\s]*@|--api[-_]key|--hf[-_]token|-hft\b")
ROUTER_FLAG = re.compile(r"--(no-)?models-")
JOINED_TO_ITS_VALUE = re.compile(r"--[a-z][\w-]*=")
# The other spellings of the flags that take one value and have no entry in `flags.WITH_A_VALUE`.
SPELLINGS = {
    "--model": ("-m",),
    "--hf-repo": ("-hf", "-hfr"),
    "--model-draft": ("-md", "--spec-draft-model"),
    "--mmproj": ("-mm",),
    **dict.fromkeys(
        ("--host", "--port", "--api-key", "--api-key-file", "--chat-template-file"), ()
    ),
}
LONG_SPELLING = {each: flag for flag, others in SPELLINGS.items() for each in (flag, *others)}
OURS_TO_SET = ("PATH", "HOME", "LD_LIBRARY_PATH", "LLAMA_CACHE", "HF_HOME", "XDG_CACHE_HOME")
FOR_THE_RUNTIME = ("NVIDIA_VISIBLE_DEVICES", "NVIDIA_DRIVER_CAPABILITIES")


def groups_of(invocation: Invocation, notes: list[str]) -> list[Spelling]:
    """Each flag with its values. An unknown word that may hold flags is a group of its own."""
    given = grouped(invocation.args)
    overridden = {meaning_of(group) for group in given if not group[0].startswith(MAYBE)}
    groups: list[Spelling] = []
    for name, value in invocation.environment.items():
        if name in KEY_VARIABLES:
            groups += [("--api-key", "")] if value else []
        elif name.startswith(PREFIX) and not SECRET_NAME.search(name):
            group = _as_flag(name, value, notes)
            groups += [group] if group and meaning_of(group) not in overridden else []
    return groups + given


def meaning_of(group: Spelling) -> str:
    """One name for all the spellings of a group's flag."""
    flag = group[0].removeprefix(MAYBE)
    return LONG_SPELLING.get(flag) or flags.setting_of((flag,)) or flag.replace("--no-", "--", 1)


def takes_a_value(flag: str) -> bool:
    return flag in flags.WITH_A_VALUE or flag in LONG_SPELLING


def carried_over(invocation: Invocation, notes: list[str]) -> dict[str, str]:
    """Return the variables that the new server keeps. Those that stand for no flag get a note."""
    kept = {}
    for name, value in invocation.environment.items():
        if SECRET_NAME.search(name) or HOLDS_A_SECRET.search(value):
            notes.append(f"${name} is not copied, since a host file holds no secret.")
        elif name.startswith(PREFIX):
            continue
        elif UNKNOWN in value or "~/" in value:
            notes.append(f"${name} is left out: its value is not known.")
        elif name in FOR_THE_RUNTIME:
            notes.append(f"${name} is left out: only a container's runtime reads it.")
        elif name in OURS_TO_SET or not IDENTIFIER.fullmatch(name):
            notes.append(f"${name} is left out: the new server has no use for it.")
        elif not value.startswith("/"):
            kept[name] = value
        elif (path := outside(value, invocation.container)) and path.startswith("/"):
            kept[name] = posixpath.normpath(path)
        else:
            notes.append(f"${name} is left out: its path is inside the container.")
    return kept


def grouped(args: list[str]) -> list[Spelling]:
    groups: list[Spelling] = []
    for word in _with_values_apart(args):
        last = groups[-1] if groups else ()
        awaits_value = len(last) == 1 and takes_a_value(last[0])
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
    return next_word.startswith(UNKNOWN) and (len(group) > 1 or options.is_a_switch(group[0]))


def _with_values_apart(args: list[str]) -> list[str]:
    """Split each `--flag=value` in two, unless it is itself the value of a flag."""
    words = []
    for previous, word in pairwise(["", *args]):
        if JOINED_TO_ITS_VALUE.match(word) and previous not in flags.WITH_A_VALUE:
            words += word.split("=", 1)
        else:
            words.append(word)
    return words


def _as_flag(variable: str, value: str, notes: list[str]) -> Spelling:
    flag = options.flag_for(variable)
    if flag.startswith("--no-") and options.STATES.get(value.lower()) is False:
        notes.append(f"${variable} is left out: to a newer llama.cpp, even `{value}` turns it on.")
        return ()
    return options.flag_with(flag, value, f"${variable}", notes)
