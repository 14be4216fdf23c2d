"""A bisection as text for an upstream issue: what is needed to repeat it, and nothing private."""

import re
import shlex
from pathlib import Path

from ..engines import flags
from ..host import Host
from ..measure.checks import USERS
from ..servers import serving
from ..state import KEY_FLAG, Generation
from .bisection import Bisection

TITLES = {
    "slow": "is slower",
    "wrong": "gives wrong output",
    "does not run": "fails",
    "does not build": "does not compile",
}
PRIVATE_FLAG = re.compile(r"key|token$|secret|passw|alias|prompt|url|config|rpc|origin|mcp|connect|^-[ap]$")


def bug_report(host: Host, incumbent: Generation, found: Bisection) -> str:
    first, build, facts = found.culprits[-1], incumbent.build, host.facts
    cause = next(probe.cause for probe in found.probes if probe.commit == first)
    cause = re.sub(rf"(?s)^{USERS}: .*", "(and a private check)", cause, flags=re.MULTILINE)
    heading = "First bad commit" if len(found.culprits) == 1 else "The first bad commit is one of these"
    machine = {
        "CPU": f"{facts.cpu.model}, {facts.cores.physical} cores; {' '.join(build.features)}",
        "GPU": ", ".join(card.name for card in facts.gpus) if incumbent.on_gpu else "",
        **{name.capitalize(): version for name, version in vars(facts.software).items()},
        "Model": f"{incumbent.model.name} {' '.join(incumbent.model.sha256[:1])}".strip(),
        "Environment": ", ".join(incumbent.settings.environment)
        and f"{', '.join(incumbent.settings.environment)} (set)",
    }
    options = shlex.join(f"-D{name}={value}" for name, value in build.cmake.items())
    lines = [
        f"### llama-server {TITLES[found.symptom]} since {first.id[:9]}\n",
        f"{heading}:\n",
        *(f"- {each.id} {each.subject}" for each in found.culprits),
        f"\nIt was compared with {found.good}, on the same machine and with the same arguments:\n",
        f"```\n{cause}\n```\n",
        *(f"- {name}: {value}" for name, value in machine.items() if value),
        f"\n```sh\ncmake -B build {options}\nllama-server {shlex.join(_public(incumbent.arguments))}\n```\n",
        "| Commit | Fault |\n| --- | --- |",
        *(f"| {probe.commit.id[:9]} | {probe.symptom} |" for probe in found.probes),
    ]
    return _scrubbed("\n".join(lines) + "\n", host, incumbent)


def _public(arguments: tuple[str, ...]) -> list[str]:
    words = []
    for flag, *values in (group for group in flags.by_flag(arguments) if group[0] != KEY_FLAG):
        private = PRIVATE_FLAG.search(flag)
        words += [flag, *("..." if private else Path(each).name if each.startswith("/") else each for each in values)]
    return words


def _scrubbed(text: str, host: Host, incumbent: Generation) -> str:
    """The cause may quote a log or a refused flag, and so anything that the server was given."""
    hidden = [
        value for flag, *values in flags.by_flag(incumbent.arguments) if PRIVATE_FLAG.search(flag) for value in values
    ]
    hidden += [serving.api_key_of(incumbent) or "", *incumbent.settings.environment.values()]
    hidden += [*(str(Path(model.path).parent) for model in incumbent.models), str(host.layout.root), host.setup.home]
    for secret in sorted((each for each in hidden if len(each) > 5), key=len, reverse=True):
        text = text.replace(secret, "...")
    return text
