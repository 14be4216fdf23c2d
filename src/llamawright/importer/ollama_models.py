"""Ollama's models as servers. Those that load the same files become names of one server."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from llamawright.agent.models.ollama_store import OllamaModel, Weights
from llamawright.agent.models.reference import BLOB
from llamawright.agent.spec.door_spec import loosely
from llamawright.config.ports import Ports
from llamawright.config.starter import USUAL_CONTEXT, Json
from llamawright.importer import dialects, ollama_setup
from llamawright.importer.go_template import Untranslatable, as_jinja
from llamawright.importer.invocation import free_name, listed, server_name
from llamawright.importer.translation import Imported

SETTING_OF_FILE = {"model": "model", "projector": "mmproj", "adapter": "adapter"}
SAME_IN_A_REQUEST = (
    *("temperature", "top_k", "top_p", "min_p", "typical_p", "seed", "stop"),
    *("repeat_penalty", "repeat_last_n", "presence_penalty", "frequency_penalty"),
)
IN_A_REQUEST = {name: name for name in SAME_IN_A_REQUEST} | {
    "num_predict": "max_tokens",
    "num_keep": "n_keep",
}
AT_LOADING = {"num_batch": "batch", "num_gpu": "gpu_layers", "num_thread": "threads"}
UNSET_IF_NEGATIVE = ("num_predict", "seed", "num_gpu")
# Where Ollama's defaults are not the engines'.
SAMPLING = {"top_p": "0.9", "min_p": "0"}
NO_TEMPLATE = ("", "{{ .Prompt }}")  # the second is how `ollama show` prints none


@dataclass
class Move:
    """Makes the servers, and gathers what must be said of the models that are left out."""

    variables: dict[str, str]
    ports: Ports | None  # None where the caller places the server
    taken: Collection[str] = ()  # names that the host file has already
    file_names: dict[str, str] = field(default_factory=dict)  # by blob, so that each is kept once
    left_out: list[str] = field(default_factory=list)

    def servers_of(self, models: list[OllamaModel]) -> dict[str, Imported]:
        groups: dict[object, list[OllamaModel]] = {}
        for model in sorted(models, key=plainest_first):
            if reason := _why_left_out(model):
                self.left_out.append(f"`{model.name}` is left out. {reason}")
            else:
                files = [model.files.get(kind) for kind in SETTING_OF_FILE]
                groups.setdefault((*files, _template_of(model)), []).append(model)
        servers: dict[str, Imported] = {}
        for group in groups.values():
            others = [model.name for model in models if model is not group[0]]
            short = server_name(group[0].name.rpartition("/")[2].removesuffix(":latest"))
            name = free_name(short, [*self.taken, *servers, *others])
            servers[name] = self._server(name, group)
        return servers

    def _server(self, name: str, group: list[OllamaModel]) -> Imported:
        first = group[0]
        summary = first.files["model"].summary
        notes = [note for model in group for note in _doubts(model)]
        block: dict[str, Any] = {
            setting: self._source(first.files[kind], name if kind == "model" else f"{name}-{kind}")
            for kind, setting in SETTING_OF_FILE.items()
            if kind in first.files
        }
        if summary.kind != "chat":
            block["kind"] = summary.kind
        if self.ports:
            block |= self.ports.for_a_server() | ollama_setup.unloading_in(self.variables)
        block |= self._context(group, notes)
        args = []
        if summary.kind == "chat":
            block |= SAMPLING | ollama_setup.chat_settings_in(self.variables)
            if template := _template_of(first):
                args = block["args"] = ["--chat-template", template]
        block |= _loading(group, notes)
        # To the door, NAME and NAME:latest are one name.
        names = {name if loosely(each.name) == loosely(name) else each.name: each for each in group}
        entries = {key: _entry(model) for key, model in names.items()}
        if entries != {name: {}}:
            block["names"] = entries
        return Imported(dialects.MAINLINE, args, list(dict.fromkeys(notes)), "auto", block)

    def _source(self, weights: Weights, name: str) -> str | dict[str, str]:
        if not BLOB.fullmatch(weights.source):
            return weights.source
        kept_as = self.file_names.setdefault(weights.source, f"{name}.gguf")
        return {"source": weights.source, "keep_as": kept_as}

    def _context(self, group: list[OllamaModel], notes: list[str]) -> dict[str, str]:
        """Ollama stops at the trained length too, and gives each parallel request all of it."""
        summary = group[0].files["model"].summary
        usual = ollama_setup.count_in(self.variables, "CONTEXT_LENGTH") or int(USUAL_CONTEXT)
        given = {_whole(model, "num_ctx") for model in group}
        wanted = max(each or usual for each in given)
        context = min(wanted, summary.trained_context or wanted)
        if any(each and each < context for each in given):
            names = listed(model.name for model in group)
            notes.append(f"{names} share one server, with the longest of their contexts.")
        slots = ollama_setup.count_in(self.variables, "NUM_PARALLEL")
        if slots and summary.kind == "chat":
            return {"context": str(context * slots), "parallel": str(slots)}
        return {"context": str(context)}


def _why_left_out(model: OllamaModel) -> str | None:
    if model.fault:
        return model.fault
    for kind in SETTING_OF_FILE:
        if kind in model.files and (found := model.files[kind].summary.ollama_only):
            return f"Its file is {found.what}. {found.fix}"
    summary = model.files["model"].summary
    is_formatted = model.renderer or model.template.strip() not in NO_TEMPLATE
    if (
        summary.kind == "chat"
        and is_formatted
        and not (summary.has_template or _template_of(model))
    ):
        return (
            "Its file has no chat template, and Ollama's cannot be translated. "
            "Fetch the model's GGUF from Hugging Face, as hf:OWNER/REPO:QUANT."
        )
    return None


def _template_of(model: OllamaModel) -> str | None:
    """Translate Ollama's template, unless the file's own can do more: call tools."""
    summary = model.files["model"].summary
    has_none = model.renderer or model.template.strip() in NO_TEMPLATE
    if summary.kind == "chat" and not (has_none or summary.has_tools):
        with suppress(Untranslatable):
            return as_jinja(model.template)
    return None


def _doubts(model: OllamaModel) -> list[str]:
    """Say what is not carried over."""
    summary = model.files["model"].summary
    doubts = []
    if summary.kind == "chat" and not _template_of(model):
        own = "its file's own chat template" if summary.has_template else "the ChatML template"
        if model.renderer or model.template.strip() not in NO_TEMPLATE:
            doubts.append(f"gets {own} in place of Ollama's, so its prompts may differ a little")
        elif not summary.has_template:
            doubts.append(f"has no template, so it gets {own}, where Ollama sent the bare text")
    if summary.has_a_faulty_tokenizer:
        doubts.append("is an early Llama 3 file with a faulty tokenizer: fetch a newer GGUF of it")
    if summary.pools_a_decoders_tokens:
        doubts.append("pools its tokens, which Ollama may not have done: embed your texts again")
    if "draft" in model.files:
        doubts.append("has a draft model, which only affects speed, and is left out")
    if model.unread:
        doubts.append(f"has further layers, which are left out: {listed(model.unread)}")
    known = {*IN_A_REQUEST, *AT_LOADING, "num_ctx", "use_mmap"}
    if unknown := sorted(model.parameters.keys() - known):
        doubts.append(f"has parameters that are left out: {listed(unknown)}")
    return [f"`{model.name}` {doubt}." for doubt in doubts]


def _entry(model: OllamaModel) -> dict[str, Any]:
    """Return its entry in `names`."""
    if model.files["model"].summary.kind != "chat":
        return {}
    parameters = {
        IN_A_REQUEST[name]: value
        for name, value in model.parameters.items()
        if name in IN_A_REQUEST
        and (name not in UNSET_IF_NEGATIVE or _whole(model, name) is not None)
    }
    entry: dict[str, Any] = {"system": model.system} if model.system else {}
    if model.messages:
        entry["messages"] = model.messages
    return entry | ({"parameters": Json(parameters)} if parameters else {})


def _loading(group: list[OllamaModel], notes: list[str]) -> dict[str, str]:
    settings = {}
    for theirs, ours in AT_LOADING.items():
        given = [_whole(model, theirs) for model in group]
        values = [value for value in given if value or (value == 0 and theirs == "num_gpu")]
        if values:
            settings[ours] = str(values[0])
        if values and len(set(given)) > 1:
            notes.append(f"Its names differ in `{theirs}`, and all get {values[0]}.")
    if any(model.parameters.get("use_mmap") is False for model in group):
        settings["load_mode"] = "none"
    return settings


def _whole(model: OllamaModel, name: str) -> int | None:
    """Return a parameter that is a count. To Ollama, a negative one is as good as none."""
    value = model.parameters.get(name)
    return int(value) if isinstance(value, int | float) and 0 <= value < 1 << 63 else None


def plainest_first(model: OllamaModel) -> tuple[bool, bool, bool, str]:
    """A server is named after the model that the others were made from."""
    return bool(model.parent), bool(model.system), model.name.endswith(":latest"), model.name
