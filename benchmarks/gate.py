"""The gate on real llama.cpp: its verdicts on planted faults, and how often it is wrong about speed."""

import argparse
import statistics
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import get_args

from benchmarks.common import real_host
from llamawright.agent.errors import Inconclusive, Unfit
from llamawright.agent.gate.gate import Gate
from llamawright.agent.gate.policy import Purpose
from llamawright.agent.generations.candidate import from_host_file
from llamawright.agent.host import Host
from llamawright.agent.jobs.lock import locked
from llamawright.agent.servers import transitions
from llamawright.agent.spec import CheckName
from llamawright.agent.spec.request import enter_environment
from llamawright.agent.store.applied import load_setup
from llamawright.agent.store.history import Outcome
from llamawright.agent.store.layout import Layout
from tests.lab.controller import Poller
from tests.lab.reporter import Notes


def verdicts(host, room_for_two: bool) -> None:
    host.write(gate={"side_by_side": room_for_two})
    print(f"\nroom for {'two copies' if room_for_two else 'one copy'}; a client asks for a completion every 2 s")
    for change in ("slow", "garbled", "flagless", "crashing", "harmless"):
        host.upstream.commit(change)
        with Poller(host.server()["url"], every=2) as client:
            status = host.run("rebuild", expect=None).status
        outcome = host.history()[-1]["outcomes"][0]
        print(
            f"{change:<9} exit {status}, {outcome['verdict']}, gate {outcome['gate_seconds']:.0f} s, down "
            f"{outcome['downtime']:.1f} s, {len(client.failed)} of {len(client.failed + client.answered)} "
            f"requests failed: {' '.join(outcome['cause'].split())[:150]}",
            flush=True,
        )


def trials(root: Path, title: str, newest: bool, count: int) -> None:
    """The agent's own gate, called directly so that each trial does not compile and promote."""
    layout = Layout(root)
    enter_environment(setup := load_setup(layout))
    if newest:  # a slow build has only its speed to be rejected for
        setup = replace(setup, spec=replace(setup.spec, gate=replace(setup.spec.gate, skip=get_args(CheckName))))
    host = Host(layout, setup, Notes())
    (wanted,) = from_host_file(host)
    build = wanted.build(wanted.source.newest() if newest else wanted.settled_commit())
    found, seconds, outcomes = Counter(), [], []
    for _ in range(count):
        transitions.restart(host, "chat")  # each process has its own luck with memory
        outcomes.append(Outcome("chat"))
        candidate, began = wanted.assemble(build, wanted.models(build)), time.monotonic()
        try:
            Gate(host, "chat", candidate, Purpose.UPDATE, outcomes[-1]).judge()
            found["passed"] += 1
        except (Unfit, Inconclusive) as verdict:
            found["rejected" if isinstance(verdict, Unfit) else "inconclusive"] += 1
            if not newest:
                print(verdict.cause, flush=True)
        seconds.append(time.monotonic() - began)
    seen = {phase: [each.ratios[phase].value for each in outcomes if each.ratios] for phase in ("prompt", "generation")}
    spread = ", ".join(f"{phase} {min(values):.2f} to {max(values):.2f}" for phase, values in seen.items())
    print(f"{title}: {dict(found)}; median {statistics.median(seconds):.0f} s, longest {max(seconds):.0f} s; {spread}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--same", type=int, default=30, help="trials of a build against itself")
    parser.add_argument("--slower", type=int, default=20, help="trials of a server that takes 25%% longer")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, real_host(Path(folder), options.model.resolve()) as host:
        with locked(Layout(host.root), job="", subject="rebuild"):  # or the watch would stop each trial as a leftover
            trials(host.root, "against itself", False, options.same)
            host.upstream.commit("slow")
            trials(host.root, "25% slower", True, options.slower)
        for room_for_two in (True, False):
            verdicts(host, room_for_two)


if __name__ == "__main__":
    main()
