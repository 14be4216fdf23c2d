"""Whether a candidate is right: it is held to whatever the incumbent passes."""

from collections.abc import Callable, Collection, Iterator
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

from ..errors import Inconclusive, Wrong
from ..host import Host
from ..measure.client import BadAnswer, Client, NoAnswer
from ..sizing.room import shapes_of
from ..spec import GateSpec, ServerSpec
from ..store.state import Generation
from .checks import chat, load, ranking, saved_slot
from .checks.check import (
    KNOWN_ANSWERS,
    LONG_PROMPT,
    SAVED_SLOT,
    SPECULATION,
    TOOL_CALL,
    USERS,
    VISION,
    Check,
    Result,
)
from .checks.client import CheckClient
from .policy import Policy

Results = dict[Check, Result]
OWN_TEMPLATE_FLAGS = {"--chat-template", "--chat-template-file"}
SENSELESS = "The model does no better than chance on known answers."


def checks_for(
    gate: GateSpec, server: str, settings: ServerSpec, slot_folder: Path | None = None
) -> list[Check]:
    """List the built-in checks that are not skipped, and then the user's.

    `slot_folder` is where the server saves its slots, if it does.
    """
    if settings.kind != "chat":
        return [check for check in ranking.checks(settings.kind) if check.kind not in gate.skip]
    built_in = [check for check in _for_chat(settings, slot_folder) if check.kind not in gate.skip]
    users = [chat.users(check) for check in gate.checks if check.server in (None, server)]
    return built_in + users


def _for_chat(settings: ServerSpec, slot_folder: Path | None) -> list[Check]:
    """Those that tell most for their cost come first, since a slow host may not reach the last."""
    checks = [
        chat.known("What is the capital of France?", "Paris"),
        Check(KNOWN_ANSWERS, "1, 2, 3, 4,", load.counts),
        chat.thinking(settings.reasoning),
    ]
    if slot_folder:
        restores = partial(saved_slot.answers_as_a_fresh_one, slot_folder)
        checks.append(Check(SAVED_SLOT, "go on from a restored slot", restores))
    checks += [
        Check("prompt-cache", "go on from a cached prompt", load.reuses_a_prefix),
        Check("system-message", "follow its own, and not the last one", chat.heeds_its_own_system),
        Check("concurrency", "count in every slot at once", load.counts_in_every_slot),
        Check("concurrency", "count at length in several slots", load.counts_at_length),
    ]
    if settings.speculating:
        checks.append(Check(SPECULATION, "repeat a text with drafts", load.drafts))
    checks += [
        Check("end-of-turn", "stop after a short answer", chat.stops),
        Check(LONG_PROMPT, "recall a word", load.recalling(settings.ubatch)),
        Check(TOOL_CALL, "stream a call", chat.calls_a_tool),
        Check(TOOL_CALL, "call again after a tool's result", chat.calls_a_tool_again),
        Check("json-schema", "follow a schema", chat.follows_a_schema),
    ]
    if settings.mmproj:
        checks += [Check(VISION, colour, chat.seeing(colour)) for colour in chat.COLOURS]
    checks += [
        chat.known("What is the opposite of hot?", "cold"),
        Check(KNOWN_ANSWERS, "Monday, Tuesday,", load.knows_the_days),
    ]
    return checks


class Exam:
    """Running the checks and judging them are apart, since the incumbent may be stopped between."""

    def __init__(
        self,
        checks: list[Check],
        candidate: Generation,
        policy: Policy,
        host: Host,
        warn: Callable[[str], None],
    ) -> None:
        self._checks = checks
        self._candidate = candidate
        self._policy = policy
        self._limits = host.spec.gate
        self._reporter = host.reporter
        self._warn = warn
        self._results: Results = {}

    def run(self, check_client: CheckClient, owed: Collection[str] = ()) -> None:
        """Those that are `owed`, or that bind any model, run however long they take."""
        for done, check in enumerate(self._checks):
            self._reporter.progress("checking answers", done, len(self._checks))
            must_run = check.name in owed or check.kind in (USERS, KNOWN_ANSWERS)
            with check_client.unhurried() if must_run else nullcontext():
                self._results[check] = check.result(check_client)
        self._candidate.checks_passed = self._names(lambda result: result.grade == "right")
        self._candidate.checks_answered = self._names(lambda result: result.is_an_answer)

    def judge(self, incumbent: Generation | None, in_service: Client | None) -> list[str]:
        """Raise `Wrong` if the candidate fails where the incumbent passes.

        Returns the checks that bind nothing, since the next build may fail them too.
        """
        faults = {
            check: result
            for check, result in self._results.items()
            if result.grade != "right" and not self._is_for_what_it_cannot_do(check, incumbent)
        }
        if leaks := {check: faults[check] for check in faults if faults[check].grade == "leaking"}:
            raise _wrong("The new version mixes up its clients' prompts.", leaks)
        worse = {}
        if incumbent:
            live = CheckClient(in_service) if in_service else None
            worse = {
                check: result
                for check, result in faults.items()
                if self._is_worse(check, result, incumbent, live)
            }
        elif self._is_senseless:
            known = {check: faults[check] for check in faults if check.kind == KNOWN_ANSWERS}
            fix = f"Try another file or commit. To serve it, set `gate.skip: [{KNOWN_ANSWERS}]`."
            raise _wrong(SENSELESS, known, fix)
        if lost := self._unexcused(worse):
            raise _wrong("The new version is wrong where the old one is right.", lost)
        for warning in self._warnings({each: faults[each] for each in faults if each not in worse}):
            self._warn(warning)
        return [check.name for check, result in faults.items() if result.grade != "absent"]

    def _is_worse(
        self, check: Check, result: Result, incumbent: Generation, in_service: CheckClient | None
    ) -> bool:
        """Ask the incumbent. If it errs, which is no excuse, its record decides."""
        if result.grade == "untried":
            return False
        passed = check.name in incumbent.checks_passed
        answered = check.name in incumbent.checks_answered
        live = _live_result(check, in_service)
        if in_service and not (live or answered) and self._policy.is_strict:
            require_an_answer(in_service.client)  # since there is no record to decide
            live = _live_result(check, in_service)
        if live:
            # Its clients may have pushed our prompt out of its cache, and it may have no drafts.
            lack_is_no_excuse = passed or (check.kind == SPECULATION and result.grade == "wrong")
            passed = live.grade == "right" or (live.grade == "lacking" and lack_is_no_excuse)
            answered = True
        return passed or (answered and result.grade == "error")

    def _unexcused(self, worse: Results) -> Results:
        """Return the faults that count against the candidate, and warn of the others."""
        lost = {}
        for check, result in worse.items():
            is_a_feature = result.grade in ("lacking", "absent")
            if self._policy.may_be_weaker and not self._binds_any_model(check, result):
                news = "The new model fails a check that the old one passed"
            elif is_a_feature and not self._policy.is_strict:
                news = "The new settings fail a check that the old ones passed"
            else:
                lost[check] = result
                continue
            if result.grade != "absent":
                self._warn(f"{news} ({check.name}): {result.fault}.")
        return lost

    def _binds_any_model(self, check: Check, result: Result) -> bool:
        """Another model may be weaker by choice, but not senseless, nor wrong where it matters."""
        if check.kind == KNOWN_ANSWERS:
            return self._is_senseless or result.grade == "error"
        return check.kind == USERS

    def _warnings(self, faults: Results) -> Iterator[str]:
        untried = sorted({check.kind for check in faults if faults[check].grade == "untried"})
        if untried:
            yield f"`gate.check_limit` left no time for these checks: {', '.join(untried)}."
        for check, result in faults.items():
            is_plainly_at_fault = result.grade in ("error", "lacking")
            if is_plainly_at_fault or (check.kind in (USERS, VISION) and result.grade == "wrong"):
                yield f"No build has passed {check.name}: {result.fault}."
        if self._is_senseless:
            yield f"{SENSELESS} So builds cannot be checked for nonsense."

    @property
    def _is_senseless(self) -> bool:
        grades = [
            each.grade for check, each in self._results.items() if check.kind == KNOWN_ANSWERS
        ]
        by_chance = 0 if self._candidate.settings.kind == "chat" else 1  # of three, among three
        return len(grades) > by_chance and grades.count("right") <= by_chance

    def _is_for_what_it_cannot_do(self, check: Check, incumbent: Generation | None) -> bool:
        """Whether it asks for a tool call, where the model's template has no place for one."""
        if check.kind != TOOL_CALL or OWN_TEMPLATE_FLAGS & set(self._candidate.arguments):
            return False
        shapes = shapes_of({"model": self._candidate.model})
        if shapes is None or not shapes["model"].lacks_tools:
            return False
        if incumbent and check.name in incumbent.checks_passed:
            if not self._policy.may_stop_improvising:
                return False
            self._warn(
                "This build makes no tool calls. "
                "The old one improvised them: the model's template has none."
            )
        return True

    def _names(self, chosen: Callable[[Result], bool]) -> list[str]:
        return [check.name for check, result in self._results.items() if chosen(result)]


def require_an_answer(in_service: Client) -> None:
    """Tell an incumbent that cannot do one thing from one that can do nothing just now."""
    try:
        in_service.prove()
    except (NoAnswer, BadAnswer) as error:
        cause = f"The old version stopped answering during the test: {error.cause}"
        raise Inconclusive(cause) from None


def _live_result(check: Check, in_service: CheckClient | None) -> Result | None:
    with suppress(NoAnswer):
        if in_service and (result := check.result(in_service)).is_an_answer:
            return result
    return None


def _wrong(headline: str, lost: Results, fix: str = "") -> Wrong:
    kinds = {check.kind for check in lost}
    if not kinds & {USERS, KNOWN_ANSWERS}:
        fix = f"If you can do without that, set `gate.skip: [{', '.join(sorted(kinds))}]`."
    lines = {check: f"{check.name}: {result.fault}" for check, result in lost.items()}
    shareable = [line for check, line in lines.items() if check.kind != USERS]
    if USERS in kinds:
        shareable.append("(and a private check)")
    return Wrong("\n".join([headline, *lines.values()]), fix, "\n".join([headline, *shareable]))
