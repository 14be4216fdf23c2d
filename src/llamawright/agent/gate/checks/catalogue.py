"""Which checks a server gets."""

from ...spec import GateSpec, ServerSpec
from . import chat, load, ranking
from .check import KNOWN_ANSWERS, LONG_PROMPT, TOOL_CALL, VISION, Check


def checks_for(gate: GateSpec, server: str, settings: ServerSpec) -> list[Check]:
    """List the built-in checks that are not skipped, and then the user's."""
    if settings.kind != "chat":
        return [check for check in ranking.checks(settings.kind) if check.kind not in gate.skip]
    built_in = [check for check in _for_chat(settings) if check.kind not in gate.skip]
    users = [chat.users(check) for check in gate.checks if check.server in (None, server)]
    return built_in + users


def _for_chat(settings: ServerSpec) -> list[Check]:
    """Those that tell most for their cost come first, since a slow host may not reach the last."""
    checks = [
        chat.known("What is the capital of France?", "Paris"),
        Check(KNOWN_ANSWERS, "1, 2, 3, 4,", load.counts),
        chat.thinking(settings.reasoning),
        Check("prompt-cache", "go on from a cached prompt", load.reuses_a_prefix),
        Check("concurrency", "count in every slot at once", load.counts_in_every_slot),
    ]
    if settings.speculating:
        checks.append(Check("speculation", "repeat a text with drafts", load.drafts))
    checks += [
        Check("end-of-turn", "stop after a short answer", chat.stops),
        Check(LONG_PROMPT, "recall a word", load.recalling(settings.ubatch)),
        Check(TOOL_CALL, "stream a call", chat.calls_a_tool),
        Check("json-schema", "follow a schema", chat.follows_a_schema),
    ]
    if settings.mmproj:
        checks += [Check(VISION, colour, chat.seeing(colour)) for colour in chat.COLOURS]
    checks += [
        chat.known("What is the opposite of hot?", "cold"),
        Check(KNOWN_ANSWERS, "Monday, Tuesday,", load.knows_the_days),
    ]
    return checks
