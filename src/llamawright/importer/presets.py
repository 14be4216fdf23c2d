"""llama.cpp's router: its file of presets, and the command that names that file."""

import re

from llamawright.agent.engines import flags
from llamawright.agent.engines.engine import Spelling
from llamawright.importer import exposure, options, variables
from llamawright.importer.invocation import Front, Invocation, listed, server_name
from llamawright.importer.surroundings import Surroundings
from llamawright.importer.words import Unreadable, positive, reading

SECTION = re.compile(r"^[ \t]*\[[ \t]*([^\]\n]+)\][ \t]*(?:[;#].*)?$", re.MULTILINE)
KEY_AND_VALUE = re.compile(r"([A-Za-z_][\w.-]*)[ \t]*=[ \t]*([^;#]*)(.*)")
USUAL_KEY = re.compile(
    r"^[ \t]*(m|model|hf|hf-repo|c|ctx-size|ngl|(n-)?gpu-layers|LLAMA_ARG_MODEL)[ \t]*=",
    re.MULTILINE,
)
CACHED_MODEL = re.compile(r"[\w.-]+/[\w.-]+(:[\w.-]+)?")
SHARED = "*"
UNNAMED = "default"  # the router's name for the keys before the first section
USUAL_MAX_LOADED = "4"
PRESET_ONLY = ("--load-on-startup", "--stop-timeout", "--dedup-cache-models")
ROUTERS_OWN = re.compile(r"--(host|port)$|--(no-)?models-|--ssl-")
NOT_HANDED_ON = ("--api-key", "--api-key-file", "--mmproj", "alias")  # from the router's command
MODEL_OPTIONS = ("--model", "--hf-repo", "--model-url")

Section = dict[str, str]


def are_presets(text: str) -> bool:
    return bool(SECTION.search(text) and USUAL_KEY.search(text))


def in_presets(text: str) -> list[Invocation]:
    """The models of a file that is imported without the router's command."""
    front = exposure.unknown_front("the router")
    sections = _sections(text, front.notes)
    limit = sections.get(SHARED, {}).pop("models-max", None)
    front.max_loaded = _most_loaded(limit)
    source = "the presets' `models-max`" if limit else "the router's default"
    front.notes.append(
        f"`max_loaded` follows {source}. The router itself went by --models-max in its command."
    )
    return _models(sections, front, Invocation([]), folder=None)


def with_its_presets(router: Invocation, around: Surroundings) -> list[Invocation]:
    """Turn a router's command into one for each model, if the presets can be found."""
    groups = variables.groups_of(router, notes=[])
    given = {variables.meaning_of(group): group[-1] for group in groups}
    if not (for_a_router := list(filter(variables.ROUTER_FLAG.match, given))):
        return [router]
    if given.keys() & MODEL_OPTIONS:
        router.notes.append(
            f"With a model it was no router, so {listed(for_a_router)} is left out."
        )
        return [router]
    path, folder = given.get("--models-preset"), given.get("--models-dir")
    around = around.inside(router.container)
    folder = folder and around.shown(folder, router.folder)
    text = around.text_of(path, router.folder) if path else None
    notes: list[str] = []
    with reading(path):
        sections = _sections(text or "", notes)
    if not sections.keys() - {SHARED}:
        unread = around.shown(path, router.folder) if path and text is None else None
        router.notes.append(_where_its_models_are(unread, folder))
        return [router]
    if front := router.front:  # llama-swap started it
        notes += router.notes
    else:
        front = exposure.front_for(router, groups)
        front.max_loaded = _most_loaded(given.get("--models-max"))
    front.notes += notes
    if folder:
        front.notes.append(f"Models in {folder} that have no preset are left out. Use add-model.")
    return _models(sections, front, router, folder)


def _where_its_models_are(unread_presets: str | None, folder: str | None) -> str:
    if unread_presets:
        return (
            f"This starts a router, whose models are in {unread_presets}. Put a copy of that "
            "beside the file that you import, and import it again."
        )
    place = folder or "llama.cpp's cache"
    return f"This starts a router, whose models are in {place}. Name each with add-model."


def _most_loaded(limit: str | None) -> str | None:
    return positive(limit) if limit and limit.isdecimal() else USUAL_MAX_LOADED


def _models(
    sections: dict[str, Section], front: Front, router: Invocation, folder: str | None
) -> list[Invocation]:
    """A section's option replaces that of `[*]`, and the router's command replaces both."""
    shared = sections.pop(SHARED, {})
    of_the_command = _handed_on(router)
    invocations = []
    for name, section in sections.items():
        invocation = Invocation([], name=server_name(name), names=[name])
        chosen = _options(shared, front.notes) | _options(section, invocation.notes)
        chosen |= of_the_command
        _take_names_and_times(chosen, invocation)
        invocation.args = list(flags.words_of(chosen.values()))
        if not chosen.keys() & {option.lstrip("-") for option in MODEL_OPTIONS}:
            if name == UNNAMED:
                note = f"These keys are in no model's section, so none had them: {listed(section)}."
                front.notes.append(note)
                continue
            invocation.args += _model_named(name, folder, invocation.notes)
        invocation.folder = router.folder
        invocation.environment = {
            variable: value
            for variable, value in router.environment.items()
            if variable not in variables.KEY_VARIABLES
            and _is_for_models((options.flag_for(variable),))
        }
        invocation.stands_behind(front, router)
        invocations.append(invocation)
    return invocations


def _handed_on(router: Invocation) -> dict[str, Spelling]:
    groups = variables.grouped(router.args)
    return {options.option_of(group[0]): group for group in groups if _is_for_models(group)}


def _is_for_models(group: Spelling) -> bool:
    meaning = variables.meaning_of(group)
    return not ROUTERS_OWN.match(meaning) and meaning not in NOT_HANDED_ON


def _options(section: Section, notes: list[str]) -> dict[str, Spelling]:
    """Each option's words. A switch that is off may have none, and still replaces an earlier."""
    chosen = {}
    left_out = []
    for key, value in section.items():
        flag = options.flag_for(key)
        if ROUTERS_OWN.match(flag) or flag in PRESET_ONLY:
            left_out.append(key)
        else:
            chosen[options.option_of(flag)] = options.flag_with(flag, value, f"`{key}`", notes)
    if left_out:
        notes.append(f"These keys are not a model's own, and are left out: {listed(left_out)}.")
    return chosen


def _take_names_and_times(chosen: dict[str, Spelling], invocation: Invocation) -> None:
    aliases = chosen.pop("alias", ("",))[-1]
    invocation.names += filter(None, map(str.strip, aliases.split(",")))
    invocation.idle_seconds = positive(chosen.pop("sleep-idle-seconds", ("",))[-1])


def _model_named(name: str, folder: str | None, notes: list[str]) -> Spelling:
    """A section with no model is for the one of its name, in the cache or the router's folder."""
    if CACHED_MODEL.fullmatch(name):
        return ("--hf-repo", name)
    place = folder or "the router's --models-dir"
    notes.append(f"Its model is `{name}.gguf`, or is in the folder `{name}`, in {place}.")
    return ()


def _sections(text: str, notes: list[str]) -> dict[str, Section]:
    """Read it as the router does, where any `;` or `#` ends a value and a section starts anew."""
    sections: dict[str, Section] = {}
    name = UNNAMED
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if heading := SECTION.fullmatch(line):
            name = heading[1].strip()
            if name in sections:
                notes.append(f"[{name}] is there twice, and the router read only the last.")
            sections[name] = {}
        elif entry := KEY_AND_VALUE.fullmatch(line):
            key, value, comment = entry.groups()
            if comment and value[-1:].strip():
                notes.append(f"In [{name}], the router read `{key}` only up to its `{comment[0]}`.")
            if key != "version":
                sections.setdefault(name, {})[key] = value.rstrip()
        elif line and not line.startswith((";", "#")):
            raise Unreadable(number, "this is not `key = value`")
    return sections
