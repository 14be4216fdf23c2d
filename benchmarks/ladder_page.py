"""The ladder's tables and chart."""

import re
from datetime import date

from llamawright.agent.hardware.facts import read_facts
from llamawright.agent.tuning_records import describe
from tests.lab.controller import CHECKOUT

BY_HAND, OLLAMA, TUNED = "llama.cpp, built natively by hand", "Ollama", "llamawright, tuned"
PAGE, CHART = CHECKOUT / "docs/performance.md", CHECKOUT / "docs/ladder.svg"
MESSAGES_IN_A_JOB = 3


def write(job, speeds, report) -> None:
    parsing = job.cases[0].servers
    assert job.cases[0].same_work and speeds.cases[0].same_work, "the servers did not do the same work"
    seconds = {name: MESSAGES_IN_A_JOB * each.values["latency"].value for name, each in parsing.items()}
    seconds = dict(sorted(seconds.items(), key=lambda item: -item[1]))
    CHART.write_text(_chart(seconds))
    _replace("ladder", _ladder(seconds, parsing, speeds))
    _replace("levers", _levers(report))


def _ladder(seconds, parsing, speeds) -> list[str]:
    lines = [
        "| Server | Job, s | Speed against by hand | Answers right | Tokens in an answer | Prompt, tokens/s "
        "| Generation, tokens/s | Share of the limit |",
        "| --- " * 8 + "|",
    ]
    for name, time in seconds.items():
        job, values = parsing[name], speeds.cases[0].servers[name].values
        ratio = job.ratios.get("latency")
        against = f"{1 / ratio.value:.2f} ({1 / ratio.high:.2f} to {1 / ratio.low:.2f})" if ratio else "1"
        lines.append(
            f"| {name} | {time:.1f} | {against} | {job.right} of {job.checked} | {job.answer_tokens:.1f} "
            f"| {values['prompt'].value:.1f} | {values['generation'].value:.1f} | {speeds.diagnoses[name].share:.0%} |"
        )
    facts, limit, prompts = read_facts(), speeds.diagnoses[TUNED], speeds.cases[0].servers
    return [
        *lines,
        "",
        f"Against Ollama, the tuned one does the job {seconds[OLLAMA] / seconds[TUNED]:.2f} times as fast, and reads "
        f"prompts {prompts[TUNED].values['prompt'].value / prompts[OLLAMA].values['prompt'].value:.2f} times as fast.",
        f"Memory read at {limit.bandwidth / 1e9:.1f} GB/s and a token takes {limit.bytes_per_token / 1e9:.2f} GB, "
        f"which limits generation to {limit.limit:.1f} tokens/s.",
        f"Measured on {date.today()}: {facts.cores.logical} cores of {facts.cpu.model}, {facts.software.compiler}.",
    ]


def _levers(report) -> list[str]:
    lines = ["| Lever | Change | Speed | Finding |", "| --- " * 4 + "|"]
    for row in report["rows"]:
        speedup = f"{row['speedup']:.2f}" if row["speedup"] else ""
        finding = ": ".join(filter(None, (row["finding"], row["note"].partition("\n")[0])))
        lines.append(f"| {row['lever']} | `{describe(row['change'])}` | {speedup} | {finding} |")
    return [*lines, "", f"The trials took {report['seconds'] / 60:.1f} minutes. {report['conclusion']}"]


def _chart(seconds) -> str:
    height, scale = 40 + 32 * len(seconds), 380 / max(seconds.values())
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 {height}" font-family="sans-serif" font-size="14">',
        f'<rect width="720" height="{height}" rx="6" fill="#fff"/>',
        '<text x="12" y="22" font-weight="bold">Seconds to parse three messages; shorter is better</text>',
    ]
    for number, (name, time) in enumerate(seconds.items()):
        top, colour = 36 + 32 * number, "#1a7f5a" if "llamawright" in name else "#8b949e"
        parts += [
            f'<text x="262" y="{top + 16}" text-anchor="end">{name}</text>',
            f'<rect x="270" y="{top}" width="{time * scale:.0f}" height="22" fill="{colour}"/>',
            f'<text x="{276 + time * scale:.0f}" y="{top + 16}">{time:.1f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def _replace(section: str, lines: list[str]) -> None:
    between = rf"(?<=<!-- {section} -->\n).*?(?=<!-- /{section} -->)"
    text, found = re.subn(between, lambda _: "\n".join(lines) + "\n", PAGE.read_text(), flags=re.DOTALL)
    assert found, f"{PAGE} has no section {section}"
    PAGE.write_text(text)
