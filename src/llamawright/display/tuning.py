"""The results of `tune` and `quantise`."""

from collections.abc import Sequence
from dataclasses import fields

import yaml
from rich.table import Table

from llamawright.agent.generations import overlay
from llamawright.agent.spec import EngineSource, Spec
from llamawright.agent.store.records import (
    Quantisation,
    Quantisations,
    Report,
    Row,
    Values,
    describe,
)
from llamawright.agent.system.files import size_text
from llamawright.display.speed import figure_text
from llamawright.display.terminal import plain, with_hints
from llamawright.display.views import draw, say

FINDING_STYLES = {"kept": "green", "suggested": "yellow"}
MODEL_KEYS = ("source", "sha256", "revision", "quantise")  # which a host file may have
LONGEST_NOTE = 200  # characters


def search(report: Report, spec: Spec) -> None:
    draw(_levers_table(report.rows))
    say(f"\n{report.conclusion}", "bold")
    if report.effects:
        say(report.effects)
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


def quantisations(result: Quantisations, spec: Spec) -> None:
    headings = ("File", "Size", "Speed", "Tokens", "Right", "Same answer", "KL")
    table = Table(*headings, box=None)
    for file in result.files:
        if not file.note:
            style = "green" if file.name == result.recommended else None
            table.add_row(*map(plain, _cells(file)), style=style)
    draw(table)
    for file in result.files:
        if file.note:
            say(f" {file.name}: not measured: {file.note}", "yellow")
    say(f"\nSpeeds are on `{result.work}`, for answers of equal length. Nothing was changed.")
    if result.recommended:
        say(f"{result.recommended} is the fastest that keeps the answers' quality.", "bold")
    else:
        say("None is faster and keeps the answers' quality.", "bold")
    for file in result.files:
        if file.speedup:
            provision = with_hints("`llamawright provision`", spec.name)
            say(f"\nTo serve {file.name}, put this in the host file and run {provision}:\n")
            say(host_file_lines(file.values, spec, result.server).rstrip())


def _cells(file: Quantisation) -> list[str]:
    is_served = not file.values
    return [
        f"{file.name} (served)" if is_served else file.name,
        size_text(file.size),
        "1" if is_served else figure_text(file.speedup, unit="x"),
        f"{file.answer_tokens:.1f}",
        f"{file.right} of {file.checked}" if file.checked else "",
        "" if is_served else f"{file.same} of {file.asked}",
        "" if file.divergence is None else f"{file.divergence:.4f}",
    ]


def _levers_table(rows: Sequence[Row]) -> Table:
    table = Table("Varied", "Change", "Speed", "Finding", box=None)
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
        elif key == "model" and isinstance(value, dict):
            server_block[key] = {name: item for name, item in value.items() if name in MODEL_KEYS}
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
