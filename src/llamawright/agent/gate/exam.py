"""Whether a candidate is right: it is held to whatever the incumbent passes."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext

from ..errors import Wrong
from ..host import Host
from ..measure.client import Client
from ..sizing.room import shapes_of
from ..spec import GateSpec, ServerSpec
from ..store.state import Generation
from .checks import chat, load, ranking
from .checks.check import KNOWN_ANSWERS, LONG_PROMPT, TOOL_CALL, USERS, VISION, Check, Result
from .checks.client import CheckClient
from .policy import Policy

Results = dict[Check, Result]
OWN_TEMPLATE_FLAGS = {"--chat-template", "--chat-template-file"}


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

    def run(self, check_client: CheckClient) -> None:
        for done, check in enumerate(self._checks):
            self._reporter.progress("checking answers", done, len(self._checks))
            self._results[check] = _result(check, check_client)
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
        if incumbent:
            check_client = CheckClient(in_service, self._limits.check_limit) if in_service else None
            worse = {
                check: result
                for check, result in faults.items()
                if _is_worse(check, result, incumbent, check_client)
            }
            if lost := self._unexcused(worse, incumbent):
                raise _wrong(lost)
            faults_of_both = {check: faults[check] for check in faults if check not in worse}
        else:
            faults_of_both = faults
        for warning in self._warnings(faults_of_both):
            self._warn(warning)
        return [check.name for check, result in faults.items() if result.grade != "absent"]

    def _unexcused(self, worse: Results, incumbent: Generation) -> Results:
        """Return the faults that count against the candidate, and warn of the others."""
        is_another_model = incumbent.model.identity != self._candidate.model.identity
        is_an_update = self._policy.races
        lost = {}
        for check, result in worse.items():
            is_a_feature = result.grade in ("lacking", "absent")
            if is_another_model and not self._binds_any_model(check, result):
                news = "The new model fails a check that the old one passed"
            elif is_a_feature and not is_an_update:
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
            yield (
                "The model does no better than chance on known answers. Its file may be faulty, "
                "and later builds cannot be checked for nonsense."
            )

    @property
    def _is_senseless(self) -> bool:
        grades = [
            result.grade
            for check, result in self._results.items()
            if check.kind == KNOWN_ANSWERS and result.grade != "untried"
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
            self._warn(
                "This build makes no tool calls. "
                "The old one improvised them: the model's template has none."
            )
        return True

    def _names(self, chosen: Callable[[Result], bool]) -> list[str]:
        return [check.name for check, result in self._results.items() if chosen(result)]


def _result(check: Check, check_client: CheckClient) -> Result:
    with check_client.unhurried() if check.kind == USERS else nullcontext():
        return check.result(check_client)


def _is_worse(
    check: Check, result: Result, incumbent: Generation, in_service: CheckClient | None
) -> bool:
    """Ask the incumbent. If it errs, which must not excuse the candidate, its record decides."""
    if result.grade == "untried":
        return False
    passed = check.name in incumbent.checks_passed
    answered = check.name in incumbent.checks_answered
    live = _result(check, in_service) if in_service else None
    if live and live.is_an_answer:
        # Its clients may have pushed our prompt out of its cache.
        passed = live.grade == "right" or (passed and live.grade == "lacking")
        answered = True
    return passed or (answered and result.grade == "error")


def _wrong(lost: Results) -> Wrong:
    kinds = {check.kind for check in lost}
    fix = ""
    if not kinds & {USERS, KNOWN_ANSWERS}:
        fix = f"If you can do without that, set `gate.skip: [{', '.join(sorted(kinds))}]`."
    shareable = _describe({check: result for check, result in lost.items() if check.kind != USERS})
    if USERS in kinds:
        shareable += "\n(and a private check)"
    return Wrong(_describe(lost), fix, shareable)


def _describe(lost: Results) -> str:
    lines = [f"{check.name}: {result.fault}" for check, result in lost.items()]
    return "\n".join(["The candidate is wrong where the incumbent is right.", *lines])
