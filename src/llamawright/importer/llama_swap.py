"""A llama-swap configuration: each model's command, its names, and how the models take turns."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from llamawright.agent.engines.engine import Spelling
from llamawright.importer import exposure, windows
from llamawright.importer.containers import EVERY_ADDRESS
from llamawright.importer.invocation import USUAL_PORT, Front, Invocation, listed, of_entries
from llamawright.importer.shell.state import State
from llamawright.importer.starts import in_words
from llamawright.importer.surroundings import Surroundings
from llamawright.importer.swap_routing import turns_of
from llamawright.importer.words import (
    SECRET_NAME,
    SPREAD,
    UNKNOWN,
    Unreadable,
    positive,
    reading,
    without_a_shell,
)
from llamawright.importer.yaml_values import block_of, parse_yaml, text_of, texts_of, typed

OF_A_MODEL = {"cmd", "env", "ttl", "aliases", "macros", "filters"}
OF_THE_FILTERS = {"setParams", "setParamsByID"}
OF_THE_FILE = {
    *("models", "macros", "groups", "matrix", "routing", "globalTTL", "apiKeys", "startPort")
}
MACRO = re.compile(r"\$\{([\w.-]+)\}")
HOME_AT_A_PATHS_START = re.compile(r"""(?<![^\s"'=,])\$\{env\.HOME\}""")
COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
DEEPEST_MACRO = 8
LONGEST_EXPANSION = 1 << 20
AS_THE_FILE_SAYS = "-1"  # a model's ttl

Expand = Callable[[str], str]


def with_its_models(swap: Invocation, around: Surroundings) -> list[Invocation]:
    """Turn llama-swap's own command into those of its configuration, if that can be found."""
    if not swap.is_llama_swap:
        return [swap]
    around = around.inside(swap.container)
    given = _flags_of(swap.args)
    if folder := given.get("config-dir"):
        around.omissions.append(f"The files in {folder} are not read. Import each by itself.")
        if "config" not in given:
            return []
    path = given.get("config", "config.yaml")
    text = around.text_of(path, swap.folder)
    if text is None:
        around.misses("llama-swap's configuration", path, swap.folder)
        return []
    with reading(path):
        top = block_of(parse_yaml(text))
        address = _as_a_servers_flags(given, swap.args, has_keys=bool(top.get("apiKeys")))
        front = exposure.front_for(replace(swap, environment={}), address)
        return _behind(front, swap, top, block_of(top.get("models")), around)


def in_configuration(
    top: dict[str, Any], models: dict[str, Any], around: Surroundings
) -> list[Invocation]:
    """The servers of a file that is imported without llama-swap's command."""
    if "cmd" in top:  # one entry's body has no name for a door to keep
        return _in_model(top, next(iter(models)), top, USUAL_PORT, Invocation([]), around)
    front = exposure.unknown_front("llama-swap")
    if top.get("apiKeys"):
        front.has_key = True
        front.notes.append(exposure.DOORS_KEY_NOT_COPIED)
    invocations = _behind(front, Invocation([]), top, models, around)
    if any(each.origin.startswith("/app/") and not each.container for each in invocations):
        front.notes.append(
            "Its programs are in /app, as in llama-swap's container, so the paths below may be "
            "that container's. Import its compose file or command to get the host's."
        )
    return invocations


def _flags_of(args: list[str]) -> dict[str, str]:
    """Go's flags have one dash or two, and their value after a space or `=`."""
    given = {}
    for word, following in zip(args, [*args[1:], ""], strict=False):
        name, equals, value = word.lstrip("-").partition("=")
        if word.startswith("-"):
            given[name] = value if equals else following
    return given


def _as_a_servers_flags(given: dict[str, str], args: list[str], has_keys: bool) -> list[Spelling]:
    has_tls = "tls-cert-file" in given
    listen = given.get("listen") or f":{8443 if has_tls else USUAL_PORT}"
    host, colon, port = listen.rpartition(":")
    groups: list[Spelling] = [
        ("--host", host.strip("[]") or EVERY_ADDRESS if colon else listen),
        ("--port", port),
    ]
    groups += [("--ssl-cert-file", "")] if has_tls else []
    groups += [("--api-key", "")] if has_keys else []
    return groups + [
        (word,) for word in args if word.startswith(SPREAD) and word not in given.values()
    ]


def _behind(
    front: Front,
    swap: Invocation,
    top: dict[str, Any],
    models: dict[str, Any],
    around: Surroundings,
) -> list[Invocation]:
    started = {
        name: _in_model(top, name, block_of(entry), USUAL_PORT + number, swap, around)
        for number, (name, entry) in enumerate(models.items(), start=1)
    }
    served = [name for name in started if started[name]]
    turns = turns_of(top, served)
    front.max_loaded = str(turns.most_loaded)
    if len(served) > 1:
        front.notes.append(
            f"`max_loaded` keeps {front.max_loaded} loaded at a time, {turns.cause}. "
            "Remove it to load as many as fit."
        )
    if "models" in top:
        front.notes += _left_out_of(top)
    for name in served:
        for invocation in started[name]:
            invocation.stands_behind(front, replace(swap, origin=_image_of(swap)))
            if name in turns.pinned:
                invocation.is_pinned, invocation.idle_seconds = True, None
    return of_entries(started, around.omissions)


def _image_of(swap: Invocation) -> str:
    return swap.container.image if swap.container else ""


def _left_out_of(top: dict[str, Any]) -> list[str]:
    keys = sorted(top.keys() - OF_THE_FILE)
    keys += [f"routing.{key}" for key in block_of(top.get("routing")) if key != "router"]
    names = list(block_of(top.get("selectors")))
    for profile in block_of(top.get("profiles")).values():
        names += block_of(block_of(profile).get("pins"))
    for peer in block_of(top.get("peers")).values():
        names += texts_of(block_of(peer).get("models"))
    notes = [f"These keys of the file are left out: {', '.join(keys)}."] if keys else []
    if names := [name for name in names if name not in block_of(top.get("models"))]:
        notes.append(
            f"So are the names of its selectors, profiles and peers: {listed(names)}. "
            "To keep one, put it in a server's `aliases` or in `door.remotes`."
        )
    return notes


def _in_model(
    top: dict[str, Any],
    name: str,
    entry: dict[str, Any],
    port: int,
    swap: Invocation,
    around: Surroundings,
) -> list[Invocation]:
    macros = {
        f"env.{key}": text for key, text in swap.environment.items() if not SECRET_NAME.search(key)
    }
    macros |= {"MODEL_ID": name, "PORT": str(port)}
    macros |= {key: text_of(value) for key, value in block_of(top.get("macros")).items()}
    macros |= {key: text_of(value) for key, value in block_of(entry.get("macros")).items()}
    expand = partial(_with_macros, macros=macros)
    command = expand(COMMENT.sub("", text_of(entry.get("cmd"))))
    is_for_windows = windows.SIGN.search(command)
    words = (
        windows.words_of(COMMENT.sub("", command)) if is_for_windows else without_a_shell(command)
    )
    own = dict(expand(text).partition("=")[::2] for text in texts_of(entry.get("env")))
    filters = block_of(entry.get("filters"))
    left_out = sorted(entry.keys() - OF_A_MODEL)
    left_out += [f"filters.{key}" for key in sorted(filters.keys() - OF_THE_FILTERS)]

    invocations = in_words(words, around, State.of(swap.environment | own, swap.folder))
    for invocation in invocations[:1]:  # a script may start others, which no name leads to
        invocation.names = [name, *map(expand, texts_of(entry.get("aliases")))]
        invocation.parameters = _parameters(filters, invocation.names, expand)
    for invocation in invocations:
        invocation.may_have_a_key |= bool(top.get("apiKeys"))
        invocation.idle_seconds = _idle_seconds(top, entry, expand)
        if left_out:
            invocation.notes.append(f"These keys of the entry are left out: {', '.join(left_out)}.")
    return invocations


def _parameters(
    filters: dict[str, Any], names: list[str], expand: Expand
) -> dict[str, dict[str, Any]]:
    """Return what each name's requests get. Every key of `setParamsByID` is a name too."""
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


def _idle_seconds(top: dict[str, Any], entry: dict[str, Any], expand: Expand) -> str | None:
    ttl = expand(text_of(entry.get("ttl")))
    if ttl in ("", AS_THE_FILE_SAYS):
        ttl = expand(text_of(top.get("globalTTL")))
    return positive(ttl)


def _with_macros(text: str, macros: dict[str, str]) -> str:
    """Expand the macros, which may hold others. What is left, such as `${env.X}`, is unknown."""
    longest_macro = max(map(len, macros.values()))
    for _ in range(DEEPEST_MACRO):
        if text.count("${") * longest_macro > LONGEST_EXPANSION:
            raise Unreadable(1, "its macros make it too long for a command")
        text = MACRO.sub(lambda match: macros.get(match[1], match[0]), text)
    return MACRO.sub(rf"{UNKNOWN}\g<0>", HOME_AT_A_PATHS_START.sub("~", text))
