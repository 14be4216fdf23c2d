"""Reading llama-server's flags, of either engine and any age, as settings."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import fields, replace
from typing import Any, Literal, get_args, get_origin

from ..codec import hints_of, without_none
from ..settings import rules_of
from ..spec import ServerSpec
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
    "cache_reuse": "--cache-reuse",
    "checkpoint_min_step": "--checkpoint-min-step -cms --ctx-checkpoints-interval -ctx-ckpt-i",
    "override_tensors": "-ot --override-tensor",
    "load_mode": "-lm --load-mode",
    "speculation": "--spec-type",
    "draft_length": "--draft --draft-n --draft-max --spec-draft-n-max --spec-ngram-size-m --spec-ngram-mod-n-max "
    "--spec-ngram-simple-size-m",
    "draft_min": "--draft-min --draft-n-min --spec-draft-n-min --spec-ngram-mod-n-min",
    "draft_p_min": "--draft-p-min --spec-draft-p-min",
    "ngram_lookup": "--spec-ngram-size-n --spec-ngram-simple-size-n --spec-ngram-mod-n-match",
}
WITH_A_VALUE = {
    flag: name for table in (SHARED_FLAGS, OTHER_SPELLINGS) for name in table for flag in table[name].split()
}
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
# Settings whose flags only have a meaning together, so that they are translated all or none.
FAMILIES = (
    ("speculation", "draft_length", "draft_min", "draft_p_min", "ngram_lookup"),
    ("load_mode",),
    ("unified_kv", "parallel"),
)
SPECULATION_TYPES = {"draft-mtp": "mtp", "draft-simple": "draft"}
SPECULATION_KEYS = {
    "n_max": "draft_length",
    "n_min": "draft_min",
    "p_min": "draft_p_min",
    "ngram_size_n": "ngram_lookup",
}
ALL_LAYERS = 999


def name_of(group: Spelling) -> str:
    return group[0].replace("_", "-") if group[0].startswith("--") else group[0]


def by_flag(args: Sequence[str]) -> list[Spelling]:
    """Each flag with its values."""
    groups: list[Spelling] = []
    for word in args:
        awaited = bool(groups) and len(groups[-1]) == 1 and name_of(groups[-1]) in WITH_A_VALUE
        if groups and (awaited or not FLAG.fullmatch(word)):
            groups[-1] += (word,)
        else:
            groups.append((word,))
    return groups


def setting_of(group: Spelling) -> str | None:
    flag = name_of(group)
    return SWITCHES[flag][0] if flag in SWITCHES else WITH_A_VALUE.get(flag)


def family_of(group: Spelling) -> tuple[str, ...]:
    return next((family for family in FAMILIES if setting_of(group) in family), ())


def lifted(server: ServerSpec, only: Collection[str] | None = None) -> ServerSpec:
    """With each of its `args` that a setting can express, or each for `only` those settings, moved to the setting."""
    groups = by_flag(server.args)
    readings = {group: _read(group) for group in groups if only is None or setting_of(group) in only}
    held_back = {name for group, reading in readings.items() if reading is None for name in family_of(group)}
    if len({group for group in groups if setting_of(group) == "speculation"}) > 1:  # two stages
        held_back.update(FAMILIES[0])
    moved = [group for group in groups if readings.get(group) is not None and setting_of(group) not in held_back]
    values: dict[str, Any] = {key: value for group in moved for key, value in (readings[group] or {}).items()}
    if separate := {name_of(group) for group in moved if name_of(group) in ("--mmap", "--no-mmap", "--mlock")}:
        flags = (separate | set(SEPARATE_LOAD_FLAGS[values["load_mode"] or server.load_mode or "mmap"])) - {"--mmap"}
        values["load_mode"] = next(mode for mode, its in SEPARATE_LOAD_FLAGS.items() if set(its) == flags)
    if placements := [group[1] for group in moved if setting_of(group) == "override_tensors"]:
        values["override_tensors"] = (*server.override_tensors, *placements)
    if any(readings[group] == {"kind": "reranking"} for group in moved):
        values["kind"] = "reranking"
    return replace(server, args=words_of(group for group in groups if group not in moved), **values)


def words_of(groups: Iterable[Spelling]) -> Spelling:
    return tuple(word for group in groups for word in group)


def _read(group: Spelling) -> dict[str, object] | None:
    flag, name = name_of(group), setting_of(group)
    try:
        match name, group[1:]:
            case "flash_attention", [word] if flag in ("-fa", "--flash-attn"):
                return {"flash_attention": {"on": True, "1": True, "off": False, "0": False, "auto": None}[word]}
            case str(), [] if flag in SWITCHES:
                return dict([SWITCHES[flag]])
            case "gpu_layers", ["all" | "auto" as word]:
                return {"gpu_layers": ALL_LAYERS if word == "all" else None}
            case "speculation", [text]:
                kind, _, rest = text.partition(":")
                pairs = (pair.split("=") for pair in rest.split(",") if pair)
                given = {"speculation": SPECULATION_TYPES.get(kind, kind)} | {SPECULATION_KEYS[k]: v for k, v in pairs}
                return {key: _typed(key, value) for key, value in given.items()}
            case str(setting), [text] if flag in WITH_A_VALUE:
                return {setting: _typed(setting, text)}
    except (KeyError, ValueError):
        pass
    return None


def _typed(name: str, text: str) -> object:
    kind = without_none(hints_of(ServerSpec)[name])
    if get_origin(kind) is Literal and text not in get_args(kind):
        raise ValueError(text)
    if kind not in (int, float):
        return text
    rules = rules_of(next(each for each in fields(ServerSpec) if each.name == name))
    value = kind(text)
    low, high = -math.inf if rules.minimum is None else rules.minimum, rules.maximum or math.inf
    if not (low <= value <= high and abs(value) < 2**63):
        raise ValueError(text)
    return value
