"""How ik_llama.cpp is told to speculate: in one or two stages, each a type with its keys."""

import re
from dataclasses import dataclass

from ..spec import ServerSpec
from .engine import Spelling

STEADY_DRAFT_LENGTH = 3
# The engine's own suffix settings suit a GPU and long repeats. A CPU pays for each wrong guess.
SUFFIX_KEYS = {"n_max": 3, "n_min": 1, "p_min": 0.5, "suffix_min_match_len": 2}
# A draft model once needed no flag.
OLDER_TYPES: dict[str, Spelling] = {"draft": (), "mtp": ("-mtp",)}
OLDER_FLAGS = {
    "n_max": "--draft-max",
    "n_min": "--draft-min",
    "p_min": "--draft-p-min",
    "ngram_size_n": "--spec-ngram-size-n",
}
SPECIAL_IN_A_VALUE = re.compile(r"""[\\,'"]""")


@dataclass(frozen=True)
class Stage:
    kind: str
    keys: dict[str, object]

    @property
    def spelling(self) -> Spelling:
        pairs = ",".join(f"{key}={_escaped(value)}" for key, value in self.keys.items())
        return ("--spec-type", f"{self.kind}:{pairs}" if pairs else self.kind)


def spellings(server: ServerSpec) -> tuple[Spelling, ...]:
    """Spell it for newer trees and then, where they have it, for older."""
    stages = _stages(server)
    newer = tuple(word for stage in stages for word in stage.spelling)
    (first, *others) = stages
    if others or not first.keys.keys() <= OLDER_FLAGS.keys():
        return (newer,)
    older = OLDER_TYPES.get(first.kind, ("--spec-type", first.kind))
    for key, value in first.keys.items():
        older += (OLDER_FLAGS[key], str(value))
    if first.kind == "ngram-simple" and server.draft_length is not None:
        # Else it guesses 48 tokens, and logs a warning for each guess that it cuts short.
        older += ("--spec-ngram-size-m", str(server.draft_length))
    return newer, older


def steadied(server: ServerSpec) -> dict[str, object]:
    """Return a request's keys that silence the suffix tree, and overrule autotuning."""
    if not server.speculating:
        return {}
    stages: list[dict[str, object]] = []
    for stage in _stages(server):
        stages.append({"type": stage.kind})
        if stage.kind == "suffix":  # which would recite a sample that it has seen before
            stages[-1] |= {"n_max": 0, "n_min": 0}
        elif server.speculation_autotune and "n_max" not in stage.keys:
            stages[-1] |= {"n_max": STEADY_DRAFT_LENGTH}
    changes_something = any("n_max" in stage for stage in stages)
    return {"speculative": {"stages": stages}} if changes_something else {}


def by_request(server: ServerSpec) -> dict[str, object]:
    """Return a request's keys for the drafts' lengths. A lookup remembers, so it gets none."""
    if not server.drafts_with_a_model or server.lookup_first:
        return {}
    lengths = _given(_lengths(server))
    stage = {"type": server.speculating, **lengths}
    # Older trees read the bare keys. In newer ones, only a stage's own overrule autotuning.
    return {"speculative": {**lengths, "stages": [stage]}}


def _stages(server: ServerSpec) -> list[Stage]:
    kind = str(server.speculating)
    if not server.drafts_with_a_model:
        return [_lookup(server, kind, _lengths(server))]
    heads = server.mtp_heads if kind == "mtp" else None
    drafting = Stage(kind, _given(_lengths(server) | {"heads": heads}))
    if not server.lookup_first:
        return [drafting]
    return [_lookup(server, server.lookup_first, {"n_max": server.lookup_length}), drafting]


def _lookup(server: ServerSpec, kind: str, lengths: dict[str, object]) -> Stage:
    if kind != "suffix":
        return Stage(kind, _given(lengths | {"ngram_size_n": server.ngram_lookup}))
    own = {"suffix_min_match_len": server.ngram_lookup, "suffix_corpus": server.suffix_corpus}
    keys = SUFFIX_KEYS | _given(lengths | own)
    # Just deep enough for a match and its draft. A deeper tree takes more memory, and trusts a long
    # match that it has seen only once.
    match_and_draft = sum(int(str(keys[key])) for key in ("suffix_min_match_len", "n_max"))
    keys["suffix_max_depth"] = match_and_draft + 1
    return Stage(kind, keys)


def _lengths(server: ServerSpec) -> dict[str, object]:
    return {"n_max": server.draft_length, "n_min": server.draft_min, "p_min": server.draft_p_min}


def _given(keys: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in keys.items() if value is not None}


def _escaped(value: object) -> str:
    return SPECIAL_IN_A_VALUE.sub(r"\\\g<0>", str(value))
