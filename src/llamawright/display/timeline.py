"""A history as each server's speed over time, and that in the terminal."""

from dataclasses import dataclass
from datetime import datetime

from rich.table import Table

from llamawright.agent.history import Outcome, Run
from llamawright.agent.measure.phases import PHASES, Phase
from llamawright.display.terminal import plain
from llamawright.display.views import VERDICT_STYLES, draw, say, speeds_text

BARS = "▁▂▃▄▅▆▇█"
LONGEST_SPARKLINE = 48


@dataclass(frozen=True)
class Moment:
    run: Run
    outcome: Outcome
    serving: dict[Phase, float]  # the speeds in service after it, where they are known
    change: dict[Phase, float]  # as a ratio
    new_model: bool

    @property
    def when(self) -> str:
        return f"{datetime.fromtimestamp(self.run.at):%Y-%m-%d %H:%M}"

    @property
    def moved(self) -> bool:
        return self.outcome.verdict in ("promoted", "rolled back")

    @property
    def subject(self) -> str:
        """What came into service, or else what was tried."""
        return (self.outcome.build if self.moved else "") or (self.outcome.commit or "")[:9]

    @property
    def speeds(self) -> dict[Phase, float]:
        return self.serving if self.moved else self.outcome.speeds

    @property
    def why(self) -> str:
        reasons = [*self.run.reasons, *[f"the model is now {self.outcome.model}"] * self.new_model]
        return f"{self.run.action}: {'; '.join(reasons)}"

    @property
    def change_text(self) -> str:
        return " / ".join(f"{round(100 * (ratio - 1)):+d}%" for ratio in self.change.values())


def by_server(runs: list[Run]) -> dict[str, list[Moment]]:
    moments: dict[str, list[Moment]] = {}
    known: dict[str | None, dict[Phase, float]] = {}  # by generation, for a rollback, which measures nothing
    for run in runs:
        for outcome in run.outcomes:
            earlier = moments.setdefault(outcome.server, [])
            if outcome.verdict == "promoted":
                known[outcome.generation] = outcome.speeds
            before, now = earlier[-1].serving if earlier else {}, known.get(outcome.generation, {})
            # The gate's own ratio is of the same minutes, and so truer than one between two occasions.
            change = {phase: ratio.value for phase, ratio in outcome.ratios.items()}
            if not change and now != before:
                change = {phase: speed / before[phase] for phase, speed in now.items() if before.get(phase)}
            old_model = earlier[-1].outcome.model if earlier else ""
            earlier.append(Moment(run, outcome, now, change, bool(old_model) and outcome.model not in ("", old_model)))
    return moments


def show(runs: list[Run]) -> None:
    if not runs:
        say("There has been no run yet.")
    for server, moments in by_server(runs).items():
        say(server, "bold")
        for phase in PHASES:
            if speeds := [each.serving[phase] for each in moments if each.moved and phase in each.serving]:
                say(f"  {phase:<11}{_sparkline(speeds[-LONGEST_SPARKLINE:])}  {speeds[-1]:.1f} tokens/s")
        table = Table("When", "Verdict", "Build", "Tokens/s", "Change", "Why", box=None, padding=(0, 0, 0, 2))
        for each in moments:
            verdict, outcome = each.outcome.verdict, each.outcome
            why = "\n".join(filter(None, (each.why, outcome.cause, *outcome.warnings)))
            cells = (each.subject, speeds_text(each.speeds), each.change_text, why)
            table.add_row(each.when, plain(verdict, VERDICT_STYLES.get(verdict, "dim")), *map(plain, cells))
        draw(table)


def _sparkline(values: list[float]) -> str:
    """From zero, so that noise looks flat."""
    return "".join(BARS[round(value / (max(values) or 1) * (len(BARS) - 1))] for value in values)
