"""The ladder's tables and chart."""

import re
import statistics
from datetime import date

from llamawright.agent.hardware.facts import read_facts
from llamawright.agent.measure import ratios
from llamawright.agent.store.records import describe
from llamawright.agent.system.files import size_text
from tests.lab.controller import CHECKOUT

BY_HAND = "llama.cpp, built natively by hand"
OLLAMA = "Ollama"
PROVISIONED = "llamawright, as provisioned"
TUNED = "llamawright, having tuned itself"
QUANTISED = "llamawright, with a smaller file"
SLOTS = "llamawright, with slots"
PAGE = CHECKOUT / "docs/performance.md"
CHART = CHECKOUT / "docs/ladder.svg"
MESSAGES_IN_A_JOB = 3
ROW_HEIGHT = 32
LONGEST_BAR = 380


def write(heats, ours, versions) -> None:
    singly = heats["singly"].turns
    seconds = {name: MESSAGES_IN_A_JOB * statistics.mean(_seconds(singly, name)) for name in singly}
    slowest_first = dict(sorted(seconds.items(), key=lambda item: -item[1]))
    CHART.write_text(_chart(slowest_first))
    _replace("ladder", [*_ladder(slowest_first, heats), "", *_summary(singly, ours, versions)])
    _replace("quantisations", _quantisations(ours[QUANTISED]["table"]))


def _seconds(turns, name: str) -> list[float]:
    """Each message's time, for an answer as long as the by-hand server's."""
    return [ours.seconds_for(theirs.tokens) for (ours,), (theirs,) in zip(turns[name], turns[BY_HAND], strict=True)]


def _batch_seconds(turns, name: str) -> list[float]:
    return [max(timing.total for timing in turn) for turn in turns[name]]


def _reading_seconds(turns, name: str) -> list[float]:
    return [timing.first for (timing,) in turns[name]]


def _speed(seconds_of, turns, name: str, against: str = BY_HAND) -> str:
    if name not in turns:
        return ""
    if name == against:
        return "1"
    pairs = zip(seconds_of(turns, against), seconds_of(turns, name), strict=True)
    ratio = ratios.estimate([theirs / ours for theirs, ours in pairs])
    return f"{ratio.value:.2f} ({ratio.low:.2f} to {ratio.high:.2f})"


def _table(headings, rows) -> list[str]:
    """The lines of a Markdown table."""
    rule = ["---"] * len(headings)
    return [f"| {' | '.join(cells)} |" for cells in (headings, rule, *rows)]


def _ladder(seconds, heats) -> list[str]:
    headings = ["Server", "Job, s", "Speed", "Answers right", "Tokens in an answer", "Eight at once", "Long prompt"]
    rows = []
    for name, time in seconds.items():
        answers = [timing for (timing,) in heats["singly"].turns[name]]
        row = [
            name,
            f"{time:.1f}",
            _speed(_seconds, heats["singly"].turns, name),
            f"{sum(timing.right for timing in answers)} of {len(answers)}",
            f"{statistics.mean(timing.tokens for timing in answers):.1f}",
            _speed(_batch_seconds, heats["together"].turns, name),
            _speed(_reading_seconds, heats["long"].turns, name),
        ]
        rows.append(row)
    return _table(headings, rows)


def _summary(singly, ours, versions) -> list[str]:
    facts = read_facts()
    report = ours[TUNED]["report"]
    engines = ", ".join(f"{name} `{version}`" for name, version in versions.items())
    return [
        f"- The host chose `{describe(report['values'])}`, in {report['seconds'] / 60:.0f} minutes of trials.",
        f"- That is {_speed(_seconds, singly, TUNED, against=OLLAMA)} times as fast as Ollama.",
        f"- The smaller file is {ours[QUANTISED]['table']['recommended']}. {_slots(ours.get(SLOTS))}",
        f"- Engines: {engines}.",
        f"- Measured on {date.today()}: {facts.cores.logical} cores of {facts.cpu.model}, {facts.software.compiler}.",
    ]


def _slots(server) -> str:
    if server is None:
        return "`tune --at-once 8` found that more slots gain nothing."
    slots = {key: value for key, value in server["change"].items() if value is not None}
    return f"The slots are `{describe(slots)}`."


def _quantisations(table) -> list[str]:
    rows = []
    for file in table["files"]:
        if file["note"]:
            continue
        speedup = file["speedup"]
        row = [
            file["name"],
            size_text(file["size"]),
            "{value:.2f} ({low:.2f} to {high:.2f})".format(**speedup) if speedup else "1",
            f"{file['right']} of {file['checked']}",
            f"{file['same']} of {file['asked']}" if speedup else "",
            f"{file['divergence']:.3f}" if speedup else "",
        ]
        rows.append(row)
    return _table(["File", "Size", "Speed", "Answers right", "Same answer", "Divergence, nats"], rows)


def _chart(seconds) -> str:
    height = 40 + ROW_HEIGHT * len(seconds)
    scale = LONGEST_BAR / max(seconds.values())
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {height}" font-family="sans-serif" font-size="14">',
        f'<rect width="720" height="{height}" rx="6" fill="#fff"/>',
        '<text x="12" y="22" font-weight="bold">Seconds to parse three messages; shorter is better</text>',
    ]
    for number, (name, time) in enumerate(seconds.items()):
        top = 36 + ROW_HEIGHT * number
        colour = "#1a7f5a" if "llamawright" in name else "#8b949e"
        parts += [
            f'<text x="262" y="{top + 16}" text-anchor="end">{name}</text>',
            f'<rect x="270" y="{top}" width="{time * scale:.0f}" height="22" fill="{colour}"/>',
            f'<text x="{276 + time * scale:.0f}" y="{top + 16}">{time:.1f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def _replace(section: str, lines: list[str]) -> None:
    """Put the lines between the page's two comments that name the section."""
    between = rf"(?<=<!-- {section} -->\n).*?(?=<!-- /{section} -->)"
    content = "\n".join(lines) + "\n"
    text, count = re.subn(between, lambda _: content, PAGE.read_text(), flags=re.DOTALL)
    assert count, f"{PAGE} has no section {section}"
    PAGE.write_text(text)
