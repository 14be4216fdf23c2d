"""The values worth trying for speculation: its kind, its stages and its lengths."""

from dataclasses import replace

from ..generations.overlay import LOOKUP_ALONE, LOOKUP_FIRST
from ..spec import SEPARATE_HEADS, ServerSpec
from ..store.records import Values
from .situation import Situation

LOOKUP = (*LOOKUP_FIRST, *LOOKUP_ALONE)
LONGEST_DRAFT = 64
FIRST_LOOKUPS = {"ngram-simple": 2, "ngram-mod": 3}  # tokens that must match
# On two cores, checking one guess makes a step 15% longer, and checking three makes it 90% longer.
# So one guess is safe on free text too, and `lengths` goes on from there where more are cheap.
SUFFIX_LENGTH = 1
SUFFIX_LOOKUP = 2
LEARNING = ("suffix", "ngram-mod")  # these lookups remember earlier requests
LEAST_PROBABILITIES = (0.0, 0.6)


def kinds(now: Situation) -> list[Values]:
    """Offer each other kind of speculation, the most promising first."""
    changes = kinds_on(now, now.is_ik)
    if now.settings.speculating:
        changes.append({"speculation": "none"})
    if now.has_a_found_drafter:  # which serves only its own kind
        changes = [change | {"draft": None} for change in changes]
    return [change for change in changes if change["speculation"] != now.settings.speculating]


def kinds_on(now: Situation, is_ik: bool) -> list[Values]:
    changes: list[Values] = []
    if now.shape.mtp_layers or now.settings.speculation == "mtp":
        changes.append({"speculation": "mtp", "draft_length": 2})
    elif now.settings.draft and now.settings.speculation not in SEPARATE_HEADS:
        changes.append({"speculation": "draft", "draft_length": _first_length(now, "draft")})
    for kind, lookup in _lookups(now, is_ik).items():
        length = _first_length(now, kind)
        changes.append({"speculation": kind, "ngram_lookup": lookup, "draft_length": length})
    return changes


def first_stages(now: Situation) -> list[Values]:
    """Offer a lookup before the drafting model, which is then asked only where nothing matches."""
    if not now.settings.drafts_with_a_model:
        return []
    changes: list[Values] = []
    for kind, lookup in _lookups(now, now.is_ik).items():
        if kind != now.settings.lookup_first:
            length = _first_length(now, kind)
            changes.append({"lookup_first": kind, "ngram_lookup": lookup, "lookup_length": length})
    return changes


def lengths(now: Situation) -> list[Values]:
    """Offer the neighbours of speculation's lengths, or a few values where they are unset."""
    settings = now.settings
    if not settings.speculating:
        return []
    changes = _neighbours("draft_length", settings.draft_length)
    if settings.looking_up:
        lookup = settings.ngram_lookup
        lookups = (lookup - 1, lookup + 1) if lookup else (3, 6)
        changes += [{"ngram_lookup": tokens} for tokens in lookups if tokens]
    if settings.looking_up and settings.drafts_with_a_model:
        changes += _neighbours("lookup_length", settings.lookup_length)
    return changes


def drafting(now: Situation) -> list[Values]:
    """Offer the drafting model's own options: when it gives up, and how many MTP layers guess."""
    settings = now.settings
    if not settings.drafts_with_a_model:
        return []
    changes: list[Values] = [{"draft_p_min": least} for least in LEAST_PROBABILITIES]
    if now.is_ik and settings.speculating == "mtp" and now.shape.mtp_layers > 1:
        changes += [{"mtp_heads": heads} for heads in (now.shape.mtp_layers, 1)]
    return changes


def corpus(now: Situation) -> list[Values]:
    if now.settings.looking_up != "suffix" or not now.corpus:
        return []
    return [{"suffix_corpus": now.corpus}]


def without_the_lookup(now: Situation) -> Values:
    if not now.settings.looking_up:
        return {}
    if now.settings.drafts_with_a_model:
        return now.without(*LOOKUP_FIRST)
    return now.without(*LOOKUP_FIRST, *LOOKUP_ALONE)


def learns(now: Situation) -> bool:
    return now.settings.looking_up in LEARNING


def needs_lessons(one: Situation, other: Situation) -> bool:
    """Whether two set-ups must be taught before they are compared.

    Alike lookups learn alike, so neither is ahead. A corpus is for a tree that has just started.
    """
    if one.settings.suffix_corpus != other.settings.suffix_corpus:
        return False
    guess_alike = all(getattr(one.settings, key) == getattr(other.settings, key) for key in LOOKUP)
    return (learns(one) or learns(other)) and not (guess_alike and one.is_ik == other.is_ik)


def differ_only_in_lookups(one: Situation, other: Situation) -> bool:
    """A lookup's guesses cost nothing to make, so the counts of them then bound the gain."""
    if one.settings.drafts_with_a_model or other.settings.drafts_with_a_model:
        return False
    differ = one.settings != other.settings
    return differ and one.engine == other.engine and _bare(one.settings) == _bare(other.settings)


def _bare(settings: ServerSpec) -> ServerSpec:
    unset: Values = dict.fromkeys(LOOKUP)
    return replace(settings, **unset)


def _lookups(now: Situation, is_ik: bool) -> dict[str, int]:
    if not is_ik:
        return FIRST_LOOKUPS
    if now.settings.mmproj:  # beside which it would drop them
        return {}
    return {"suffix": SUFFIX_LOOKUP, **FIRST_LOOKUPS}


def _first_length(now: Situation, kind: str) -> int:
    """The engines' own lengths suit a GPU. A CPU pays for each guess."""
    if now.engine.backend != "cpu":
        return 16
    return SUFFIX_LENGTH if kind == "suffix" else 4


def _neighbours(setting: str, length: int | None) -> list[Values]:
    """Double and halve the tokens that are checked at once, which are one more than are guessed."""
    if length is None:
        return [{setting: tokens} for tokens in (2, 4, 8)]
    lengths = (2 * length + 1, length // 2)
    return [{setting: tokens} for tokens in lengths if 0 < tokens <= LONGEST_DRAFT]
