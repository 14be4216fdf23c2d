"""The results of `bench` and `tune`."""

from dataclasses import fields

import yaml
from rich.table import Table

from llamawright.agent.candidates import overlay
from llamawright.agent.measure.ratios import Ratio
from llamawright.agent.spec import EngineSource, Spec
from llamawright.agent.tuning_records import Report, Row, Values, describe
from llamawright.bench.diagnosis import Diagnosis
from llamawright.bench.run import CaseResult, Result
from llamawright.display.terminal import plain
from llamawright.display.views import draw, say

COLUMNS = {
    "prompt": "Prompt t/s",
    "generation": "Generation t/s",
    "first_token": "First token s",
    "latency": "Request s",
    "throughput": "Together t/s",
}


def bench(result: Result) -> None:
    for case in result.cases:
        _case(case)
    for name, diagnosis in result.diagnoses.items():
        _diagnosis(name, diagnosis)


def tuning(report: Report, spec: Spec) -> None:
    table = Table("Lever", "Change", "Speed", "Finding", box=None)
    for row in report.rows:
        cells = (row.lever, describe(row.change), f"{row.speedup:.2f}x" if row.speedup else "", _finding(row))
        table.add_row(*map(plain, cells), style={"kept": "green", "suggested": "yellow"}.get(row.finding))
    draw(table)
    say(f"\n{report.conclusion}", "bold")
    if report.values:
        serving = "now serves" if report.adopted else "goes on serving"
        say(f"`{report.server}` {serving} with these, through rebuilds too. The host file need not have them:\n")
        say(host_file_lines(report.values, spec, report.server))
    for row in (row for row in report.rows if row.finding == "suggested"):
        cost = "" if row.divergence is None else f", at a KL divergence of {row.divergence:.4f}"
        say(f"Yours to decide, for {row.speedup:.2f} times the speed{cost}:\n", "yellow")
        say(host_file_lines(row.change, spec, report.server))


def host_file_lines(values: Values, spec: Spec, server: str) -> str:
    building = {key.removeprefix(overlay.ENGINE): v for key, v in values.items() if key.startswith(overlay.ENGINE)}
    own = {key: value for key, value in values.items() if not key.startswith(overlay.ENGINE)}
    # The other engine comes from another place.
    before = spec.engine_of(server)
    after = overlay.laid_over(values, spec.servers[server], before)[1]
    places = [each.name for each in fields(EngineSource) if getattr(before, each.name) != getattr(after, each.name)]
    building |= {key: getattr(after, key) for key in places}
    blocks = {"engine": building, "servers": own and {server: own}}
    return yaml.safe_dump({key: block for key, block in blocks.items() if block}, sort_keys=False, allow_unicode=True)


def _finding(row: Row) -> str:
    cost = "" if row.divergence is None else f", KL {row.divergence:.4f}"
    note = " ".join(row.note.split())
    return f"{row.finding}{cost}" + (f": {note[:200]}" if note else "")


def _case(case: CaseResult) -> None:
    shown = [metric for metric in COLUMNS if metric != "throughput" or case.concurrency > 1]
    table = Table("Server", *(COLUMNS[metric] for metric in shown), "Tokens in / out", box=None)
    for name, figures in case.servers.items():
        if not figures.fault:
            right = f", {figures.right} of {figures.checked} right" if figures.checked else ""
            tokens = f"{figures.prompt_tokens:.0f} / {figures.answer_tokens:.0f}{right}"
            table.add_row(plain(name), *(_figure(figures.values.get(metric)) for metric in shown), tokens)
        if figures.ratios:
            table.add_row("  to the first", *(_figure(figures.ratios.get(m), "x") for m in shown), style="dim")
    say(f"\n{case.title}", "bold")
    if table.row_count:
        draw(table)
    for name, figures in case.servers.items():
        if figures.fault:
            say(f" {name}: not measured: {figures.fault}", "yellow")
    if not case.same_work:
        say(" The answers differ in length, so compare the speeds and not the requests' times.", "yellow")


def _figure(figure: Ratio | None, unit: str = "") -> str:
    if figure is None:
        return "unknown"
    digits = 2 if figure.value < 10 else 1 if figure.value < 100 else 0
    return f"{figure.value:.{digits}f}{unit} ({figure.low:.{digits}f}-{figure.high:.{digits}f})"


def _diagnosis(name: str, found: Diagnosis) -> None:
    say(f"\n{name}: generation is bound by {found.bound}", "bold")
    say(
        f" Memory reads at {found.bandwidth / 1e9:.1f} GB/s and a token takes {found.bytes_per_token / 1e9:.2f} GB, "
        f"so the limit is {found.limit:.1f} tokens/s. Generation reaches {found.share:.0%} of it."
    )
    say(f" {found.lever}")
