"""A llama-swap configuration: each model's command, its names, and how the models take turns."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

from llamawright.importer.invocation import USUAL_PORT, Front, Invocation
from llamawright.importer.shell.state import State
from llamawright.importer.starts import in_words
from llamawright.importer.surroundings import Surroundings
from llamawright.importer.words import UNKNOWN, Unreadable, without_a_shell
from llamawright.importer.yaml_values import block_of, text_of, texts_of, typed

OF_A_MODEL = {"cmd", "env", "ttl", "aliases", "macros", "filters"}
OF_THE_FILTERS = {"setParams", "setParamsByID"}
OF_THE_FILE = {"models", "macros", "groups", "globalTTL", "apiKeys", "startPort"}
MACRO = re.compile(r"\$\{([\w.-]+)\}")
DEEPEST_MACRO = 8
LONGEST_EXPANSION = 1 << 20
AS_THE_FILE_SAYS = "-1"  # a model's ttl


@dataclass(frozen=True)
class Group:
    members: list[str]
    at_once: int
    is_exclusive: bool
    is_pinned: bool


def front_of(top: dict[str, Any], names: list[str]) -> Front:
    """Describe the door that stands for llama-swap itself."""
    groups = _groups(top, names)
    taking_turns = [group for group in groups if not group.is_pinned]
    alone = [group.at_once for group in taking_turns if group.is_exclusive]
    beside = [group.at_once for group in taking_turns if not group.is_exclusive]
    most_loaded = max(alone, default=0) + sum(beside)
    front = Front("127.0.0.1", str(USUAL_PORT), max_loaded=str(max(1, most_loaded)))
    front.notes.append(
        "The file does not say where llama-swap listened, so the door has its usual port, on "
        "loopback. For the LAN: `listen: 0.0.0.0`, which brings a key."
    )
    if "apiKeys" in top:
        front.has_key = True
        front.notes.append("`apiKeys` is not copied. To keep those keys, give them in `door.keys`.")
    if len(names) > 1:
        cause = "its `groups` allowed" if "groups" in top else "llama-swap had it"
        front.notes.append(
            f"`max_loaded` keeps {front.max_loaded} loaded at a time, as {cause}. "
            "Remove it to load as many as fit."
        )
    if "models" in top and (left_out := sorted(top.keys() - OF_THE_FILE)):
        front.notes.append(f"These keys of the file are left out: {', '.join(left_out)}.")
    return front


def in_model(
    top: dict[str, Any], name: str, entry: dict[str, Any], port: int, around: Surroundings
) -> list[Invocation]:
    macros = {"MODEL_ID": name, "PORT": str(port)}
    macros |= {key: text_of(value) for key, value in block_of(top.get("macros")).items()}
    macros |= {key: text_of(value) for key, value in block_of(entry.get("macros")).items()}
    words = without_a_shell(_with_macros(text_of(entry["cmd"]), macros))
    assignments = [_with_macros(text, macros) for text in texts_of(entry.get("env"))]
    environment = dict(text.partition("=")[::2] for text in assignments)
    is_pinned = any(group.is_pinned and name in group.members for group in _groups(top, [name]))
    filters = block_of(entry.get("filters"))
    left_out = sorted(entry.keys() - OF_A_MODEL)
    left_out += [f"filters.{key}" for key in sorted(filters.keys() - OF_THE_FILTERS)]
    names = [name, *texts_of(entry.get("aliases"))]
    parameters = _parameters(filters, names, macros)

    invocations = in_words(words, around, State.of(environment))
    for invocation in invocations:
        invocation.may_have_a_key |= "apiKeys" in top
        invocation.names = names
        invocation.parameters = parameters
        invocation.is_pinned = is_pinned
        invocation.idle_seconds = None if is_pinned else _idle_seconds(top, entry)
        if left_out:
            invocation.notes.append(f"These keys of the entry are left out: {', '.join(left_out)}.")
    return invocations


def _parameters(
    filters: dict[str, Any], names: list[str], macros: dict[str, str]
) -> dict[str, dict[str, Any]]:
    """Return what each name's requests get. Every key of `setParamsByID` is a name too."""
    expand = partial(_with_macros, macros=macros)
    given = typed({key: filters[key] for key in OF_THE_FILTERS & filters.keys()}, expand)
    for_all = block_of(given.get("setParams"))
    own = {
        expand(key): block_of(each) for key, each in block_of(given.get("setParamsByID")).items()
    }
    return {
        name: {key.removesuffix("?"): value for key, value in (for_all | own.get(name, {})).items()}
        for name in (*names, *own)
        if for_all or name in own
    }


def _idle_seconds(top: dict[str, Any], entry: dict[str, Any]) -> str | None:
    ttl = text_of(entry.get("ttl"))
    if ttl in ("", AS_THE_FILE_SAYS):
        ttl = text_of(top.get("globalTTL"))
    return ttl if ttl.isdecimal() and ttl.strip("0") else None


def _groups(top: dict[str, Any], names: list[str]) -> list[Group]:
    """The models that are in none of the file's groups make one, in which they swap."""
    groups = []
    for block in map(block_of, block_of(top.get("groups")).values()):
        members = texts_of(block.get("members"))
        at_once = 1 if _is_on(block, "swap", usually=True) else len(members)
        is_pinned = _is_on(block, "persistent", usually=False) and at_once == len(members)
        groups.append(Group(members, at_once, _is_on(block, "exclusive", usually=True), is_pinned))
    if rest := [name for name in names if not any(name in group.members for group in groups)]:
        groups.append(Group(rest, at_once=1, is_exclusive=True, is_pinned=False))
    return groups


def _is_on(block: dict[str, Any], key: str, usually: bool) -> bool:
    return {"true": True, "false": False}.get(text_of(block.get(key)).lower(), usually)


def _with_macros(text: str, macros: dict[str, str]) -> str:
    """Expand the macros, which may hold others. What is left, such as `${env.X}`, is unknown."""
    longest_macro = max(map(len, macros.values()))
    for _ in range(DEEPEST_MACRO):
        if text.count("${") * longest_macro > LONGEST_EXPANSION:
            raise Unreadable(1, "its macros make it too long for a command")
        text = MACRO.sub(lambda match: macros.get(match[1], match[0]), text)
    return MACRO.sub(rf"{UNKNOWN}\g<0>", text)
