"""Narrowing down the commit at fault, and the report of it for upstream."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ..builds.git import Commit
from ..engines import flags
from ..host import Host
from ..servers.access import api_key_of
from ..store.codec import fields_of
from ..store.state import KEY_FLAG, Generation

Symptom = Literal["does not build", "does not run", "wrong", "slow", "none", "undecided"]
TITLES = {
    "slow": "is slower",
    "wrong": "gives wrong output",
    "does not run": "fails",
    "does not build": "does not compile",
}
PRIVATE_FLAG = re.compile(
    r"key|token$|secret|passw|alias|prompt|url|config|rpc|origin|mcp|connect|^-[ap]$"
)
PLAIN_VALUE = re.compile(r"[\w.+-]{1,16}|[a-z-]+(:\w+=[\d.]+(,\w+=[\d.]+)*)")
SHORTEST_SECRET = 6  # replacing a shorter text would garble the report
# The gate's order. A commit that fails at one stage says nothing about the later ones.
STAGES: tuple[Symptom, ...] = ("does not build", "does not run", "wrong", "slow", "none")


@dataclass(frozen=True)
class Probe:
    commit: Commit
    symptom: Symptom
    cause: str = ""
    shareable_cause: str = ""  # without the user's own checks


@dataclass
class Bisection:
    server: str
    good: str
    symptom: Symptom = "none"
    # There are several where the commits around the first bad one could not be judged.
    culprits: list[Commit] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)
    report: str = ""


def narrow(
    commits: list[Commit], symptom: Symptom, judge: Callable[[Commit], Symptom]
) -> list[Commit]:
    """Return the commits that may be the first with the symptom.

    The last of `commits` has it, and the one before the first does not.
    """
    later_stages = STAGES[STAGES.index(symptom) + 1 :]
    good = -1
    bad = len(commits) - 1
    skipped: set[int] = set()
    while (index := _next_to_try(good, bad, skipped)) is not None:
        found = judge(commits[index])
        if found == symptom:
            bad = index
        elif found in later_stages:
            good = index
        else:
            skipped.add(index)
    return commits[good + 1 : bad + 1]


def _next_to_try(good: int, bad: int, skipped: set[int]) -> int | None:
    """Choose the commit furthest from any that was tried, since broken ones come in runs."""
    between = range(good + 1, bad)
    tried = {good, bad} | skipped.intersection(between)

    def distance_from_the_tried(index: int) -> int:
        return min(abs(index - other) for other in tried)

    untried = [index for index in between if index not in tried]
    return max(untried, key=distance_from_the_tried, default=None)


def bug_report(host: Host, incumbent: Generation, bisection: Bisection) -> str:
    first_bad = bisection.culprits[-1]
    cause = next(probe.shareable_cause for probe in bisection.probes if probe.commit == first_bad)
    if len(bisection.culprits) == 1:
        heading = "First bad commit"
    else:
        heading = "The first bad commit is one of these"
    options = shlex.join(f"-D{name}={value}" for name, value in incumbent.build.cmake.items())
    arguments = shlex.join(_public(incumbent.arguments))
    lines = [
        f"### llama-server {TITLES[bisection.symptom]} since {first_bad.id[:9]}\n",
        f"{heading}:\n",
        *(f"- {commit.id} {commit.subject}" for commit in bisection.culprits),
        f"\nIt was compared with {bisection.good}, "
        "on the same machine and with the same arguments:\n",
        f"```\n{cause}\n```\n",
        *(f"- {name}: {value}" for name, value in _machine(host, incumbent).items() if value),
        f"\n```sh\ncmake -B build {options}\nllama-server {arguments}\n```\n",
        "| Commit | Fault |\n| --- | --- |",
        *(f"| {probe.commit.id[:9]} | {probe.symptom} |" for probe in bisection.probes),
    ]
    return _scrubbed("\n".join(lines) + "\n", host, incumbent)


def _machine(host: Host, incumbent: Generation) -> dict[str, str]:
    facts = host.facts
    features = " ".join(incumbent.build.features)
    machine = {"CPU": f"{facts.cpu.model}, {facts.cores.physical} cores; {features}"}
    if incumbent.on_gpu:
        machine["GPU"] = ", ".join(card.name for card in facts.gpus)
    for name, version in fields_of(facts.software).items():
        machine[name.capitalize()] = version
    machine["Model"] = " ".join([incumbent.model.name, *incumbent.model.sha256[:1]])
    if variables := incumbent.settings.environment:
        machine["Environment"] = f"{', '.join(variables)} (set)"
    return machine


def _public(arguments: tuple[str, ...]) -> list[str]:
    words = []
    for flag, *values in flags.by_flag(arguments):
        if flag != KEY_FLAG:
            words.append(flag)
            words += [_public_value(flag, value) for value in values]
    return words


def _public_value(flag: str, value: str) -> str:
    """Show a model's name, and what is plainly a number or a choice. `args` can hold anything."""
    if value.endswith(".gguf"):
        return Path(value).name
    return value if PLAIN_VALUE.fullmatch(value) and not PRIVATE_FLAG.search(flag) else "..."


def _scrubbed(text: str, host: Host, incumbent: Generation) -> str:
    """Hide all that the server was given, since the cause may quote a log or a refused flag."""
    hidden = [api_key_of(incumbent) or "", str(host.layout.root), host.setup.home]
    hidden += incumbent.settings.environment.values()
    hidden += [str(Path(model.path).parent) for model in incumbent.models]
    for flag, *values in flags.by_flag(incumbent.arguments):
        hidden += [value for value in values if _public_value(flag, value) == "..."]
    for secret in sorted(hidden, key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, "...")
    return text
