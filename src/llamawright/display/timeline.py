"""A history as each server's speed over time, and as one timeline in the terminal."""

from dataclasses import dataclass

from rich.table import Table

from llamawright.agent.measure.phases import PHASES, Phase
from llamawright.agent.store.history import Outcome, Run
from llamawright.display.terminal import plain, with_hints
from llamawright.display.views import VERDICT_STYLES, draw, minute, say, speeds_text

BARS = "▁▂▃▄▅▆▇█"
LONGEST_SPARKLINE = 48
THE_HOST = "the host"  # for its own alerts, which name no server
EVENTS = {"keys": "keys", "remove": "removed"}  # by the action
STYLES = VERDICT_STYLES | {"alert": "red", "recovered": "green"}


@dataclass(frozen=True)
class Moment:
    """One attempt on one server. A run can make two: new settings, and then a new commit."""

    run: Run
    outcome: Outcome
    serving: dict[Phase, float]  # the speeds in service after it, where they are known
    change: dict[Phase, float]  # as a ratio
    new_model: bool

    @property
    def when(self) -> str:
        return minute(self.run.at)

    @property
    def event(self) -> str:
        """What happened, in a word. Only a run that tried something has a verdict to show."""
        if self.run.alert:
            return "alert" if self.run.opens_an_alert else "recovered"
        return EVENTS.get(self.run.action, self.outcome.verdict)

    @property
    def is_news(self) -> bool:
        """A run that changes one server has a line for each of the others too, to no purpose."""
        said = [_says_something(outcome) for outcome in self.run.outcomes]
        return _says_something(self.outcome) or not any(said)

    @property
    def moved(self) -> bool:
        """Whether it changed what is in service."""
        return self.outcome.verdict in ("promoted", "rolled back")

    @property
    def subject(self) -> str:
        """What came into service, or else what was tried."""
        if self.moved and self.outcome.build:
            return self.outcome.build
        return (self.outcome.commit or "")[:9]

    @property
    def generation(self) -> str:
        """The number of what came into service, which `rollback --to` takes."""
        return (self.outcome.generation or "") if self.moved else ""

    @property
    def speeds(self) -> dict[Phase, float]:
        """Those of what came into service, or else of what was tried."""
        return self.serving if self.moved else self.outcome.speeds

    @property
    def why(self) -> str:
        if self.run.headline:
            return self.run.headline
        of_a_server = {reason for outcome in self.run.outcomes for reason in outcome.reasons}
        reasons = [reason for reason in self.run.reasons if reason not in of_a_server]
        reasons += self.outcome.reasons
        if self.new_model:
            reasons = [reason for reason in reasons if reason != "model"]  # the bare setting
            reasons.append(f"the model is now {self.outcome.model}")
        if self.outcome.busy:
            reasons.append("measured while the machine was busy")
        return f"{self.run.action}: {'; '.join(reasons)}"

    @property
    def change_text(self) -> str:
        percents = [round(100 * (ratio - 1)) for ratio in self.change.values()]
        return " / ".join(f"{percent:+d}%" for percent in percents)


def _says_something(outcome: Outcome) -> bool:
    remarks = (outcome.cause, outcome.reasons, outcome.warnings)
    return outcome.verdict != "unchanged" or any(remarks)


def by_server(runs: list[Run]) -> dict[str, list[Moment]]:
    """Each server's moments, oldest first."""
    timelines: dict[str, list[Moment]] = {}
    # A rollback measures nothing, so it takes the speeds at which its generation was promoted.
    speeds_by_generation: dict[str | None, dict[Phase, float]] = {}
    measured_busy: set[str | None] = set()
    for run in runs:
        for outcome in run.outcomes:
            if outcome.verdict == "promoted":
                speeds_by_generation[outcome.generation] = outcome.speeds
                if outcome.busy:
                    measured_busy.add(outcome.generation)
            serving = speeds_by_generation.get(outcome.generation, {})
            moments = timelines.setdefault(outcome.server or THE_HOST, [])
            previous = moments[-1] if moments else None
            compared = {outcome.generation, previous.outcome.generation if previous else None}
            change = _change(outcome, serving, previous, not compared & measured_busy)
            new_model = _has_new_model(outcome, previous)
            moments.append(Moment(run, outcome, serving, change, new_model))
    return timelines


def _change(
    outcome: Outcome, serving: dict[Phase, float], previous: Moment | None, are_yardsticks: bool
) -> dict[Phase, float]:
    """The ratio of each speed to the one before.

    The gate's own ratios come first: they compare the same minutes, and not two occasions.
    """
    if outcome.ratios:
        return {phase: ratio.value for phase, ratio in outcome.ratios.items()}
    if previous is None or serving == previous.serving or not are_yardsticks:
        return {}
    before = previous.serving
    return {phase: speed / before[phase] for phase, speed in serving.items() if before.get(phase)}


def _has_new_model(outcome: Outcome, previous: Moment | None) -> bool:
    if previous is None or not previous.outcome.model or not outcome.model:
        return False
    return outcome.model != previous.outcome.model


def show(runs: list[Run], host: str = "") -> None:
    if not runs:
        say("There has been no run yet.")
        return
    timelines = by_server(runs)
    for server, moments in timelines.items():
        _show_sparklines(server, moments)
    everything = [moment for moments in timelines.values() for moment in moments if moment.is_news]
    draw(_table(sorted(everything, key=lambda moment: moment.run.at), host))


def _show_sparklines(server: str, moments: list[Moment]) -> None:
    served = [moment.serving for moment in moments if moment.moved]
    if not any(served) or moments[-1].event == EVENTS["remove"]:
        return
    say(server, "bold")
    for phase in PHASES:
        speeds = [by_phase[phase] for by_phase in served if phase in by_phase]
        if speeds:
            sparkline = _sparkline(speeds[-LONGEST_SPARKLINE:])
            say(f"  {phase:<11}{sparkline}  {speeds[-1]:.1f} tokens/s")


def _sparkline(values: list[float]) -> str:
    """One bar for each value. The scale starts at zero, so that noise looks flat."""
    highest = max(values) or 1
    tallest_bar = len(BARS) - 1
    return "".join(BARS[round(value / highest * tallest_bar)] for value in values)


def _table(moments: list[Moment], host: str) -> Table:
    headings = ("When", "Server", "Version", "Event", "Build", "Tokens/s", "Change", "Why")
    table = Table(*headings, box=None, padding=(0, 0, 0, 2))
    for column in table.columns:
        column.overflow = "fold"
    for moment in moments:
        outcome = moment.outcome
        remarks = (moment.why, outcome.cause, *outcome.warnings, outcome.note_on_unbound)
        explanation = [line for line in remarks if line]
        table.add_row(
            moment.when,
            plain(outcome.server),
            moment.generation,
            plain(moment.event, STYLES.get(moment.event, "dim")),
            plain(moment.subject),
            plain(speeds_text(moment.speeds)),
            plain(moment.change_text),
            plain(with_hints("\n".join(explanation), host)),
        )
    return table
