"""The results of `bench` and `tune`."""

from collections.abc import Sequence
from dataclasses import fields

import yaml
from rich.table import Table

from llamawright.agent.candidates import overlay
from llamawright.agent.measure.ratios import Ratio
from llamawright.agent.spec import EngineSource, Spec
from llamawright.agent.tuning_records import Report, Row, Values, describe
from llamawright.bench.diagnosis import Diagnosis
from llamawright.bench.figures import Figures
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
FINDING_STYLES = {"kept": "green", "suggested": "yellow"}
LONGEST_NOTE = 200  # characters


def bench(result: Result) -> None:
    for case in result.cases:
        _show_case(case)
    for name, diagnosis in result.diagnoses.items():
        _show_diagnosis(name, diagnosis)


def _show_case(case: CaseResult) -> None:
    say(f"\n{case.title}", "bold")
    table = _case_table(case)
    if table.row_count:
        draw(table)
    for name, figures in case.servers.items():
        if figures.fault:
            say(f" {name}: not measured: {figures.fault}", "yellow")
    if not case.same_work:
        caution = "The answers differ in length, so compare the speeds and not the requests' times."
        say(f" {caution}", "yellow")


def _case_table(case: CaseResult) -> Table:
    metrics = list(COLUMNS)
    if case.concurrency <= 1:
        metrics.remove("throughput")
    headings = [COLUMNS[metric] for metric in metrics]
    table = Table("Server", *headings, "Tokens in / out", box=None)
    for name, figures in case.servers.items():
        if not figures.fault:
            values = [_figure(figures.values.get(metric)) for metric in metrics]
            table.add_row(plain(name), *values, _tokens(figures))
        if figures.ratios:
            ratios = [_figure(figures.ratios.get(metric), unit="x") for metric in metrics]
            table.add_row("  to the first", *ratios, style="dim")
    return table


def _tokens(figures: Figures) -> str:
    text = f"{figures.prompt_tokens:.0f} / {figures.answer_tokens:.0f}"
    if figures.checked:
        text += f", {figures.right} of {figures.checked} right"
    return text


def _figure(figure: Ratio | None, unit: str = "") -> str:
    """A value and its interval, to about three digits."""
    if figure is None:
        return "unknown"
    if figure.value < 10:
        form = ".2f"
    elif figure.value < 100:
        form = ".1f"
    else:
        form = ".0f"
    return f"{figure.value:{form}}{unit} ({figure.low:{form}}-{figure.high:{form}})"


def _show_diagnosis(name: str, diagnosis: Diagnosis) -> None:
    say(f"\n{name}: generation is bound by {diagnosis.bound}", "bold")
    say(
        f" Memory reads at {diagnosis.bandwidth / 1e9:.1f} GB/s "
        f"and a token takes {diagnosis.bytes_per_token / 1e9:.2f} GB, "
        f"so the limit is {diagnosis.limit:.1f} tokens/s. "
        f"Generation reaches {diagnosis.share:.0%} of it."
    )
    say(f" {diagnosis.lever}")


def tuning(report: Report, spec: Spec) -> None:
    draw(_levers_table(report.rows))
    say(f"\n{report.conclusion}", "bold")
    if report.values:
        serves = "now serves" if report.adopted else "goes on serving"
        say(
            f"`{report.server}` {serves} with these, through rebuilds too. "
            "The host file need not have them:\n"
        )
        say(host_file_lines(report.values, spec, report.server))
    suggestions = [row for row in report.rows if row.finding == "suggested"]
    for row in suggestions:
        cost = "" if row.divergence is None else f", at a KL divergence of {row.divergence:.4f}"
        say(f"Yours to decide, for {row.speedup:.2f} times the speed{cost}:\n", "yellow")
        say(host_file_lines(row.change, spec, report.server))


def _levers_table(rows: Sequence[Row]) -> Table:
    table = Table("Lever", "Change", "Speed", "Finding", box=None)
    for row in rows:
        speedup = f"{row.speedup:.2f}x" if row.speedup else ""
        cells = (row.lever, describe(row.change), speedup, _finding(row))
        table.add_row(*map(plain, cells), style=FINDING_STYLES.get(row.finding))
    return table


def _finding(row: Row) -> str:
    text: str = row.finding
    if row.divergence is not None:
        text += f", KL {row.divergence:.4f}"
    if note := " ".join(row.note.split()):
        text += f": {note[:LONGEST_NOTE]}"
    return text


def host_file_lines(values: Values, spec: Spec, server: str) -> str:
    """Tuned values as the YAML that would set them in a host file."""
    engine_block = {}
    server_block = {}
    for key, value in values.items():
        if key.startswith(overlay.ENGINE):
            engine_block[key.removeprefix(overlay.ENGINE)] = value
        else:
            server_block[key] = value
    engine_block |= _source_changes(values, spec, server)
    blocks: dict[str, object] = {}
    if engine_block:
        blocks["engine"] = engine_block
    if server_block:
        blocks["servers"] = {server: server_block}
    return yaml.safe_dump(blocks, sort_keys=False, allow_unicode=True)


def _source_changes(values: Values, spec: Spec, server: str) -> Values:
    """The settings that say where the engine comes from, if the values choose the other one."""
    before = spec.engine_of(server)
    _, after = overlay.laid_over(values, spec.servers[server], before)
    keys = [field.name for field in fields(EngineSource)]
    return {key: getattr(after, key) for key in keys if getattr(before, key) != getattr(after, key)}
