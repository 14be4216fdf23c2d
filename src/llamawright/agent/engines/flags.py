"""Reading llama-server's flags, of either engine and any age, as settings."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import fields, replace
from typing import Any, Literal, get_args, get_origin

from ..spec import SEPARATE_HEADS, ServerSpec
from ..spec.settings import rules_of
from ..store.codec import hints_of, without_none
from .engine import SEPARATE_LOAD_FLAGS, SHARED_FLAGS, Spelling

FLAG = re.compile(r"--?[A-Za-z][\w-]*")
OTHER_SPELLINGS = {
    "alias": "-a",
    "context": "-c",
    "threads": "-t",
    "batch_threads": "-tb",
    "batch": "-b",
    "ubatch": "-ub",
    "parallel": "-np",
    "temperature": "--temperature",
    "gpu_layers": "-ngl --n-gpu-layers",
    "cpu_moe_layers": "-ncmoe",
    "cache_type_k": "-ctk",
    "cache_type_v": "-ctv",
    "cache_ram": "-cram",
    "checkpoints": "-ctxcp -ctx-ckpt --swa-checkpoints",
    "verbosity": "-lv --log-verbosity",
    "reasoning": "-rea --reasoning",
    "reasoning_budget": "--reasoning-budget",
    "cache_reuse": "--cache-reuse",
    "checkpoint_min_step": "--checkpoint-min-step -cms --ctx-checkpoints-interval -ctx-ckpt-i",
    "override_tensors": "-ot --override-tensor",
    "load_mode": "-lm --load-mode",
    "speculation": "--spec-type",
    "draft_length": "--draft --draft-n --draft-max --spec-draft-n-max --spec-ngram-size-m "
    "--spec-ngram-mod-n-max --spec-ngram-simple-size-m",
    "draft_min": "--draft-min --draft-n-min --spec-draft-n-min --spec-ngram-mod-n-min",
    "draft_p_min": "--draft-p-min --spec-draft-p-min",
    "ngram_lookup": "--spec-ngram-size-n --spec-ngram-simple-size-n --spec-ngram-mod-n-match",
}
# Each flag that takes a value, with its setting.
WITH_A_VALUE = {flag: name for name, flag in SHARED_FLAGS.items()} | {
    flag: name for name, spellings in OTHER_SPELLINGS.items() for flag in spellings.split()
}
# Each flag that takes no value, with its setting and what it sets that to.
SWITCHES: dict[str, tuple[str, object]] = {
    flag: (name, value)
    for spellings, name, value in (
        ("-fa --flash-attn", "flash_attention", True),
        ("-no-fa --no-flash-attn", "flash_attention", False),
        ("--jinja", "jinja", True),
        ("--no-jinja", "jinja", False),
        ("--no-warmup", "warmup", False),
        ("--metrics", "metrics", True),
        ("-kvu --kv-unified", "unified_kv", True),
        ("--reasoning-preserve", "preserve_reasoning", True),
        ("--spec-autotune", "speculation_autotune", True),
        ("-mtp --multi-token-prediction", "speculation", "mtp"),
        ("-rtr --run-time-repack", "repack", True),
        ("-nr --no-repack", "repack", False),
        ("--embedding --embeddings", "kind", "embedding"),
        ("--rerank --reranking", "kind", "reranking"),
        ("--mmap --no-mmap --mlock", "load_mode", None),  # it takes all of them to tell the mode
    )
    for flag in spellings.split()
}
LOAD_SWITCHES = {flag for flag, (name, _) in SWITCHES.items() if name == "load_mode"}
# Settings whose flags only have a meaning together, so that they are translated all or none.
SPECULATION_FAMILY = ("speculation", "draft_length", "draft_min", "draft_p_min", "ngram_lookup")
FAMILIES = (SPECULATION_FAMILY, ("load_mode",), ("unified_kv", "parallel"))
FLASH_ATTENTION_WORDS = {"on": True, "1": True, "off": False, "0": False, "auto": None}
SPECULATION_TYPES = {"draft-simple": "draft"} | {
    f"draft-{head}": head for head in ("mtp", *SEPARATE_HEADS)
}
SPECULATION_KEYS = {
    "n_max": "draft_length",
    "n_min": "draft_min",
    "p_min": "draft_p_min",
    "ngram_size_n": "ngram_lookup",
}
ALL_LAYERS = 999
NUMBER_LIMIT = 2**63


def name_of(group: Spelling) -> str:
    """Return a group's flag. The engines read `_` as `-` in a long one."""
    flag = group[0]
    return flag.replace("_", "-") if flag.startswith("--") else flag


def by_flag(args: Sequence[str]) -> list[Spelling]:
    """Split arguments into groups, each a flag with its values."""
    groups: list[Spelling] = []
    for word in args:
        if groups and (_awaits_value(groups[-1]) or not FLAG.fullmatch(word)):
            groups[-1] += (word,)
        else:
            groups.append((word,))
    return groups


def words_of(groups: Iterable[Spelling]) -> Spelling:
    """Join groups into arguments again."""
    return tuple(word for group in groups for word in group)


def setting_of(group: Spelling) -> str | None:
    """Name the setting that a group's flag stands for, if there is one."""
    flag = name_of(group)
    return SWITCHES[flag][0] if flag in SWITCHES else WITH_A_VALUE.get(flag)


def family_of(group: Spelling) -> tuple[str, ...]:
    """Return the one of `FAMILIES` that holds a group's setting, or an empty tuple."""
    return next((family for family in FAMILIES if setting_of(group) in family), ())


def lifted(server: ServerSpec, only: Collection[str] | None = None) -> ServerSpec:
    """Move each of a server's `args` that a setting can express into that setting.

    With `only`, the flags of all other settings stay in `args`.
    """
    groups = by_flag(server.args)
    readings = _movable(groups, only)
    moved = [group for group in groups if group in readings]
    values: dict[str, Any] = {}
    for group in moved:
        values |= readings[group]
    # The last flag wins, except for these three settings, whose flags add up.
    switches = LOAD_SWITCHES & {name_of(group) for group in moved}
    if switches:
        mode = values["load_mode"] or server.load_mode or "mmap"
        values["load_mode"] = _load_mode_with(mode, switches)
    placements = [group[1] for group in moved if setting_of(group) == "override_tensors"]
    if placements:
        values["override_tensors"] = (*server.override_tensors, *placements)
    if any(reading.get("kind") == "reranking" for reading in readings.values()):
        values["kind"] = "reranking"
    remaining = words_of(group for group in groups if group not in readings)
    return replace(server, args=remaining, **values)


def settings_of(server: ServerSpec, arguments: Spelling) -> ServerSpec:
    """Return the settings of a server that was given these arguments, our defaults among them."""
    return lifted(replace(server, args=arguments))


def choose_speculation(args: Sequence[str]) -> bool:
    return bool({"--spec-type", "-mtp"} & set(args))


def _awaits_value(group: Spelling) -> bool:
    return len(group) == 1 and name_of(group) in WITH_A_VALUE


def _movable(
    groups: list[Spelling], only: Collection[str] | None
) -> dict[Spelling, dict[str, object]]:
    """Map each group that can become settings to those settings.

    One flag that cannot be read holds back its whole family.
    """
    readings = {}
    held_back: set[str] = set()
    for group in groups:
        if only is not None and setting_of(group) not in only:
            continue
        try:
            readings[group] = _read(group)
        except (KeyError, ValueError):
            held_back.update(family_of(group))
    stages = {group for group in groups if setting_of(group) == "speculation"}
    if len(stages) > 1:  # the settings can express only one
        held_back.update(SPECULATION_FAMILY)
    return {
        group: reading for group, reading in readings.items() if setting_of(group) not in held_back
    }


def _load_mode_with(mode: str, switches: set[str]) -> str:
    """Return the load mode that results from adding some of `LOAD_SWITCHES` to a mode."""
    combined = {*SEPARATE_LOAD_FLAGS[mode], *switches} - {"--mmap"}
    return next(name for name, flags in SEPARATE_LOAD_FLAGS.items() if set(flags) == combined)


def _read(group: Spelling) -> dict[str, object]:
    """Read a group as settings. Raise KeyError or ValueError if no setting can express it."""
    flag = name_of(group)
    match setting_of(group), group[1:]:
        case "flash_attention", [word] if flag in ("-fa", "--flash-attn"):
            return {"flash_attention": FLASH_ATTENTION_WORDS[word]}
        case str(), [] if flag in SWITCHES:
            name, value = SWITCHES[flag]
            return {name: value}
        case "gpu_layers", ["all"]:
            return {"gpu_layers": ALL_LAYERS}
        case "gpu_layers", ["auto"]:
            return {"gpu_layers": None}
        case "speculation", [text]:
            return _read_speculation(text)
        case str(setting), [text] if flag in WITH_A_VALUE:
            return {setting: _typed(setting, text)}
    raise ValueError(group)


def _read_speculation(text: str) -> dict[str, object]:
    """Read `TYPE` or `TYPE:KEY=VALUE,KEY=VALUE`."""
    kind, _, pairs = text.partition(":")
    if kind == "suffix":  # the setting has defaults of its own, so it would not say the same
        raise ValueError(text)
    texts = {"speculation": SPECULATION_TYPES.get(kind, kind)}
    for pair in pairs.split(","):
        if pair:
            key, value = pair.split("=")
            texts[SPECULATION_KEYS[key]] = value
    return {name: _typed(name, value) for name, value in texts.items()}


def _typed(name: str, text: str) -> object:
    """Convert text to a setting's type. Raise ValueError if the setting does not allow it."""
    kind = without_none(hints_of(ServerSpec)[name])
    if get_origin(kind) is Literal and text not in get_args(kind):
        raise ValueError(text)
    if kind not in (int, float):
        return text
    value = kind(text)
    rules = rules_of(next(field for field in fields(ServerSpec) if field.name == name))
    lowest = -math.inf if rules.minimum is None else rules.minimum
    highest = rules.maximum or math.inf
    if not (lowest <= value <= highest and abs(value) < NUMBER_LIMIT):
        raise ValueError(text)
    return value
