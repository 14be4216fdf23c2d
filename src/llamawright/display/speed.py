"""The results of `bench`."""

from rich.table import Table

from llamawright.agent.measure.ratios import Ratio
from llamawright.bench.figures import Figures
from llamawright.bench.run import CaseResult, Diagnosis, Result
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
            values = [figure_text(figures.values.get(metric)) for metric in metrics]
            table.add_row(plain(name), *values, _tokens(figures))
        if figures.ratios:
            ratios = [figure_text(figures.ratios.get(metric), unit="x") for metric in metrics]
            table.add_row("  to the first", *ratios, style="dim")
    return table


def _tokens(figures: Figures) -> str:
    text = f"{figures.prompt_tokens:.0f} / {figures.answer_tokens:.0f}"
    if figures.checked:
        text += f", {figures.right} of {figures.checked} right"
    return text


def figure_text(figure: Ratio | None, unit: str = "") -> str:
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
