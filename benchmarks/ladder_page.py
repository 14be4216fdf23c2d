"""The ladder's tables and chart."""

import re
from datetime import date

from llamawright.agent.hardware.facts import read_facts
from llamawright.agent.tuning_records import describe
from tests.lab.controller import CHECKOUT

BY_HAND = "llama.cpp, built natively by hand"
OLLAMA = "Ollama"
TUNED = "llamawright, tuned"
PAGE = CHECKOUT / "docs/performance.md"
CHART = CHECKOUT / "docs/ladder.svg"
MESSAGES_IN_A_JOB = 3
ROW_HEIGHT = 32
LONGEST_BAR = 380


def write(job, speeds, report) -> None:
    parsing = job.cases[0].servers
    assert job.cases[0].same_work and speeds.cases[0].same_work, "the servers did not do the same work"
    seconds = {name: MESSAGES_IN_A_JOB * figures.values["latency"].value for name, figures in parsing.items()}
    slowest_first = dict(sorted(seconds.items(), key=lambda item: -item[1]))
    CHART.write_text(_chart(slowest_first))
    _replace("ladder", [*_ladder(slowest_first, parsing, speeds), "", *_summary(seconds, speeds)])
    _replace("levers", _levers(report))


def _table(headings, rows) -> list[str]:
    """The lines of a Markdown table."""
    rule = ["---"] * len(headings)
    return [f"| {' | '.join(cells)} |" for cells in (headings, rule, *rows)]


def _ladder(seconds, parsing, speeds) -> list[str]:
    headings = [
        "Server",
        "Job, s",
        "Speed against by hand",
        "Answers right",
        "Tokens in an answer",
        "Prompt, tokens/s",
        "Generation, tokens/s",
        "Share of the limit",
    ]
    rows = []
    for name, time in seconds.items():
        job = parsing[name]
        values = speeds.cases[0].servers[name].values
        ratio = job.ratios.get("latency")
        against_by_hand = f"{1 / ratio.value:.2f} ({1 / ratio.high:.2f} to {1 / ratio.low:.2f})" if ratio else "1"
        row = [
            name,
            f"{time:.1f}",
            against_by_hand,
            f"{job.right} of {job.checked}",
            f"{job.answer_tokens:.1f}",
            f"{values['prompt'].value:.1f}",
            f"{values['generation'].value:.1f}",
            f"{speeds.diagnoses[name].share:.0%}",
        ]
        rows.append(row)
    return _table(headings, rows)


def _summary(seconds, speeds) -> list[str]:
    facts = read_facts()
    tuned = speeds.diagnoses[TUNED]
    servers = speeds.cases[0].servers
    job_speedup = seconds[OLLAMA] / seconds[TUNED]
    prompt_speedup = servers[TUNED].values["prompt"].value / servers[OLLAMA].values["prompt"].value
    return [
        f"Against Ollama, the tuned one does the job {job_speedup:.2f} times as fast, "
        f"and reads prompts {prompt_speedup:.2f} times as fast.",
        f"Memory read at {tuned.bandwidth / 1e9:.1f} GB/s and a token takes {tuned.bytes_per_token / 1e9:.2f} GB, "
        f"which limits generation to {tuned.limit:.1f} tokens/s.",
        f"Measured on {date.today()}: {facts.cores.logical} cores of {facts.cpu.model}, {facts.software.compiler}.",
    ]


def _levers(report) -> list[str]:
    rows = []
    for row in report["rows"]:
        speedup = f"{row['speedup']:.2f}" if row["speedup"] else ""
        note = row["note"].partition("\n")[0]
        finding = f"{row['finding']}: {note}" if note else row["finding"]
        rows.append([row["lever"], f"`{describe(row['change'])}`", speedup, finding])
    table = _table(["Lever", "Change", "Speed", "Finding"], rows)
    return [*table, "", f"The trials took {report['seconds'] / 60:.1f} minutes. {report['conclusion']}"]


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
