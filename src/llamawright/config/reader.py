"""Filling dataclasses from a document by their declared settings. One pass finds every problem."""

import difflib
import re
from dataclasses import MISSING, Field, fields, is_dataclass
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_origin

import yaml

from llamawright.agent.engines import flags
from llamawright.agent.errors import BadInput
from llamawright.agent.spec.settings import Rules, rules_of
from llamawright.agent.store.codec import hints_of, without_none
from llamawright.config import scalars, spellings
from llamawright.config.document import Document, Where

LIKENESS = 0.75
FEW = 12  # settings, which can be listed
# What llama-server, Ollama, llama-swap and the OpenAI API call our settings.
OTHER_NAMES = {
    "reasoning": "think thinking enable_thinking reasoning_effort no_think",
    "reasoning_budget": "thinking_budget think_budget thinking_budget_tokens",
    "idle_unload": "ttl globalttl keep_alive unload_after idle_timeout sleep_idle_seconds",
    "context": "num_ctx n_ctx ctx context_length context_size context_window max_model_len",
    "threads": "num_thread num_threads n_threads",
    "gpu_layers": "num_gpu offload",
    "batch": "num_batch n_batch",
    "parallel": "num_parallel n_parallel slots concurrency concurrencylimit",
    "cache_type_k": "kv_cache_type cache_type kv_cache",
    "load_mode": "use_mmap use_mlock",
    "listen": "host bind ip",
    "api_key": "key apikey apikeys api_keys api_key_file",
    "model": "from path file hf hf_repo repo model_path model_url gguf quant quantization",
    "draft": "model_draft draft_model",
    "mmproj": "projector vision",
    "adapter": "lora",
    "alias": "name model_name usemodelname served_model_name",
    "environment": "env",
    "args": "cmd command arguments flags extra_args options parameters",
    "pinned": "persistent preload",
    "repeat_penalty": "repetition_penalty",
    "kind": "type mode",
    "servers": "models server",
    "max_loaded": "models_max max_loaded_models",
    "load_timeout": "healthchecktimeout",
    "backend": "gpu cuda vulkan rocm",
}
SETTING_OF = {word: name for name, words in OTHER_NAMES.items() for word in words.split()}
# Flags that have no setting, under their own names and those of other programs.
FLAG_OF = {
    **dict.fromkeys(("max_tokens", "num_predict", "n_predict", "predict"), "--n-predict"),
    **dict.fromkeys(("template", "chat_template_file"), "--chat-template-file"),
    **{
        name: f"--{name.replace('_', '-')}"
        for name in """
            seed frequency_penalty repeat_last_n mirostat mirostat_eta mirostat_tau typical_p
            dry_multiplier top_n_sigma chat_template reasoning_format pooling tensor_split main_gpu
            split_mode device cpu_moe rope_scaling rope_scale rope_freq_base yarn_orig_ctx swa_full
            context_shift cont_batching slot_save_path no_webui grammar grammar_file lora_scaled
        """.split()  # noqa: SIM905
    },
}
IN_A_REQUEST = ("stream", "response_format", "messages")
OF_A_NAME = {"system": "system", "system_prompt": "system", "stop": "parameters.stop"}
T = TypeVar("T")
NOTHING = ("", "~", "null", "Null", "NULL")
PLACEHOLDER = re.compile(r"CHANGE[-_]?ME|(?i:(\.example|\bexample\.(com|net|org))\.?(?![\w.-]))")
# These may hold a placeholder.
FREE_TEXT = {"args", "prompt", "expect", "chat_template_kwargs", "run", "system", "messages"}


def for_key(key: str, places: dict[str, str]) -> tuple[str | None, str]:
    """Return the setting that seems to be meant, and advice.

    `places` has the block's own settings, and those of blocks inside it with their paths.
    """
    word = key.lower().lstrip("-").replace("-", "_").removeprefix("ollama_")
    own = [name for name, place in places.items() if name == place]
    meant = next((name for name in _same_meaning(word) if name in places), None)
    if meant is None and word in FLAG_OF and "args" in places:
        return None, f"Give its flag in `{places['args']}`, as in [{FLAG_OF[word]}, VALUE]."
    if meant is None and word in IN_A_REQUEST and "args" in places:
        return None, "Clients send that with each request."
    if word in OF_A_NAME and "args" in places:
        place = places["args"].removesuffix("args")
        return (
            None,
            f"Give it to one of the server's names, in `{place}names.NAME.{OF_A_NAME[word]}`.",
        )
    meant = meant or _misspelt(word, own)
    if meant in own:
        return meant, f"Did you mean `{meant}`?"
    if meant:
        return None, f"Did you mean `{places[meant]}`? Indent it there."
    if len(own) < FEW:
        return None, f"Choose from: {', '.join(own)}."
    advice = "The manual's Settings page lists them all."
    return None, f"A flag of the engine goes in `args`. {advice}" if "args" in own else advice


def _same_meaning(word: str) -> list[str | None]:
    flag = word.replace("_", "-")
    of_flags = [flags.setting_of((dashes + flag,)) for dashes in ("--", "-")]
    return [word, SETTING_OF.get(word), *of_flags]


def _misspelt(word: str, names: list[str]) -> str | None:
    """A slip of the keys leaves the first letter, and most of the rest."""
    alike = [name for name in names if name[:1] == word[:1]]
    return next(iter(difflib.get_close_matches(word, alike, n=1, cutoff=LIKENESS)), None)


def read(document: Document, kind: type[T]) -> T:
    value = _Reader(document).value(document.top, kind, Rules(help=""), where=())
    document.raise_problems()
    return cast(T, value)


def read_part(document: Document, node: yaml.Node, kind: type[T], where: Where) -> T:
    """Read one block. Its problems are raised with those of the whole document."""
    return cast(T, _Reader(document).value(node, kind, Rules(help=""), where))


def value_of(kind: type, key: str, text: str) -> Any:
    """One setting's value, from a flag or an answer."""
    rules = rules_of(settings_of(kind)[key])
    try:
        _refuse_placeholder(text, rules)
        return scalars.convert(text, type_of(kind, key), rules, Path())
    except scalars.Invalid as invalid:
        raise BadInput(f"{key}: {invalid.cause}", invalid.fix) from None


def settings_of(kind: type) -> dict[str, Field[Any]]:
    """The fields of a dataclass that a file may set."""
    return {field.name: field for field in fields(kind) if "rules" in field.metadata}


def type_of(kind: type, key: str) -> Any:
    """A setting's declared type, without `| None`."""
    return without_none(hints_of(kind)[key])


def is_block(kind: Any) -> bool:
    """Whether a value of that type is written as a block of settings."""
    return isinstance(kind, type) and is_dataclass(kind)


def is_required(declared: Field[Any]) -> bool:
    return declared.default is MISSING and declared.default_factory is MISSING


class _Reader:
    """Turns nodes into values. A wrong one is complained of and comes back as None."""

    def __init__(self, document: Document) -> None:
        self.document = document

    def value(self, node: yaml.Node, kind: Any, rules: Rules, where: Where) -> Any:
        kind = without_none(kind)
        if kind is Any:
            return spellings.plain(node)
        if get_origin(kind) is tuple:
            return self._list(node, get_args(kind)[0], rules, where)
        if get_origin(kind) is dict:
            return self._named(node, get_args(kind)[1], rules, where)
        if is_block(kind):
            return self._block(node, kind, where)
        return self._scalar(node, kind, rules, where)

    def _list(self, node: yaml.Node, kind: Any, rules: Rules, where: Where) -> tuple[Any, ...]:
        # One item needs no brackets.
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        values = []
        for index, item in enumerate(items):
            self.document.marks[(*where, index)] = item.start_mark
            values.append(self.value(item, kind, rules, (*where, index)))
        return tuple(values)

    def _named(self, node: yaml.Node, kind: Any, rules: Rules, where: Where) -> dict[str, Any]:
        """Read values under names that the user chooses."""
        values = {}
        for name, item in self._entries(node, where).items():
            values[name] = self.value(item, kind, rules, (*where, name))
        return values

    def _block(self, node: yaml.Node, kind: type, where: Where) -> Any:
        settings = settings_of(kind)
        shorthand = getattr(kind, "SHORTHAND", None)
        if shorthand and isinstance(node, yaml.ScalarNode):
            entries = {shorthand: cast(yaml.Node, node)}
        else:
            entries = self._entries(node, where, example=next(iter(settings)))

        name = entries.get("name")
        if where and isinstance(where[-1], int) and isinstance(name, yaml.ScalarNode):
            self.document.names[where] = name.value

        values = {}
        misspelt = set()
        for key, item in entries.items():
            if key not in settings:
                misspelt.add(self._complain_of_unknown(key, kind, where))
            elif not _is_nothing(item):
                rules = rules_of(settings[key])
                values[key] = self.value(item, type_of(kind, key), rules, (*where, key))

        # A misspelt key and a block of the wrong type have had their complaint.
        is_right_type = bool(entries) or isinstance(node, yaml.MappingNode) or _is_nothing(node)
        for key, declared in settings.items():
            if is_required(declared) and key not in values:
                values[key] = None
                if is_right_type and key not in misspelt:
                    fix = rules_of(declared).help
                    self.document.complain((*where, key), "this is required.", fix)
        return kind(**values)

    def _complain_of_unknown(self, key: str, kind: type, where: Where) -> str | None:
        """Complain of a key, and return the block's setting that it seems to be a slip for."""
        places = {name: name for name in settings_of(kind)}
        places = _inner_settings(kind) | places
        meant, advice = for_key(key, places)
        self.document.complain((*where, key), "there is no such setting.", advice)
        return meant

    def _entries(
        self, node: yaml.Node, where: Where, example: str = "NAME"
    ) -> dict[str, yaml.Node]:
        """The nodes under a mapping's keys. The position of each key is recorded."""
        if not isinstance(node, yaml.MappingNode):
            if not _is_nothing(node):
                # Not quoted, since a secret put where its place belongs would be shown.
                fix = f"Write keys under it, as in `{example}: ...`."
                self.document.complain(where, "this is the wrong type.", fix)
            return {}
        entries: dict[str, yaml.Node] = {}
        for key, item in node.value:
            mark = key.start_mark
            if not isinstance(key, yaml.ScalarNode):
                fix = "Put a value with braces in quotes."
                self.document.complain(where, "a key must be a plain word.", fix, mark)
            elif key.value in entries:
                first_line = self.document.marks[(*where, key.value)].line + 1
                cause = f"duplicate key, first on line {first_line}."
                self.document.complain((*where, key.value), cause, "Keep one.", mark)
            else:
                entries[key.value] = item
                self.document.marks[(*where, key.value)] = mark
        return entries

    def _scalar(self, node: yaml.Node, kind: Any, rules: Rules, where: Where) -> Any:
        if not isinstance(node, yaml.ScalarNode):
            shape = "a list" if isinstance(node, yaml.SequenceNode) else "a block of keys"
            fix = f"Write {scalars.expectation(kind, rules)}."
            self.document.complain(where, f"{shape} is the wrong type.", fix)
            return None
        try:
            if FREE_TEXT.isdisjoint(where):
                _refuse_placeholder(node.value, rules)
            return scalars.convert(node.value, kind, rules, self.document.path.parent)
        except scalars.Invalid as invalid:
            self.document.complain(where, invalid.cause, invalid.fix)
            return None


def _inner_settings(kind: type) -> dict[str, str]:
    """The settings of the blocks one level inside `kind`, each with its place."""
    places: dict[str, str] = {}
    for name in settings_of(kind):
        inner = type_of(kind, name)
        place = name
        if get_origin(inner) is dict:
            inner = get_args(inner)[1]
            place = f"{name}.NAME"
        if is_block(inner):
            places = {key: f"{place}.{key}" for key in settings_of(inner)} | places
    return places


def _refuse_placeholder(text: str, rules: Rules) -> None:
    if PLACEHOLDER.search(text):
        raise scalars.Invalid(f"`{text}` is a placeholder.", f"Put yours here. {rules.help}")


def _is_nothing(node: yaml.Node) -> bool:
    """Whether the value is left empty, or is YAML's null without quotes."""
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in NOTHING
