"""How long each command and each of the door's routes takes, on a usual host and on one ten times its size.

Both hosts are on this machine, with the stand-in engine, so the times are llamawright's own.
"""

import argparse
import math
import os
import resource
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import requests

from benchmarks.common import seconds_for
from benchmarks.large_host import LargeHost, serving
from llamawright.agent.system.load import seconds_run_and_queued
from tests.lab.cache import cache_dir
from tests.lab.door import QUESTION, pid_of

SIZES = (5, 50)  # servers, and as many keys
ROUNDS = 3
REQUESTS = 15
LOOKS = 4
FAILS = "!"  # before a command that has nothing to do here but refuse
LOOKING = ("status", "usage")  # each is timed in every round, and the others once
COMMANDS = (
    "check",
    "list",
    "plan",
    "history",
    "report --file report.html",
    "connect",
    "logs --server chat",
    "doctor",
    "detect",
    "advise --model MODEL",
    "chat --message Hello",
    "add-model --model MODEL --server more --dry",
    "remove-model --server m2 --dry",
    "tune --server chat --workload chat --dry",
    f"{FAILS}bisect --server chat --dry",
    f"{FAILS}notify",
    "rollback --server chat --dry",
    "destroy --dry",
    "provision",
    "rebuild --if-due",
    "rebuild",
    "restart --server chat",
    "stop --server m1",
    "start --server m1",
    "unload --server m1",
    "rotate-key --key k1 --overlap 0",
    "recover",
    "cancel",
    "gc",
)
CHAT = {"model": "chat", "messages": QUESTION, "max_tokens": 1}
ROUTES = {
    "/health": None,
    "/": None,
    "/page/state": None,
    "/metrics": None,
    "/v1/models": None,
    "/v1/models/chat": None,
    "/props?model=chat": None,
    "/api/version": None,
    "/api/tags": None,
    "/api/ps": None,
    "/api/show": {"model": "chat"},
    "/tokenize": {"model": "chat", "content": "Hello"},
    "/v1/chat/completions": CHAT,
    "/api/chat": CHAT | {"options": {"num_predict": 1}},
    "/api/generate": {"model": "chat", "prompt": "Hello", "options": {"num_predict": 1}},
}

Timing = tuple[float, float]  # seconds by the clock, and of CPU time


def timed(action: Callable[[], object], cpu_seconds: Callable[[], float]) -> Timing:
    before = cpu_seconds()
    return seconds_for(action), cpu_seconds() - before


def cpu_of_commands() -> float:
    """With their agents, but not the jobs that those detach."""
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def cpu_of(*pids: int) -> float:
    return sum(seconds_run_and_queued(pid)[0] for pid in pids)


def of_a_command(command: str, host: LargeHost) -> Timing:
    words = [host.model if word == "MODEL" else word for word in command.removeprefix(FAILS).split()]
    expect = None if command.startswith(FAILS) or command == "doctor" else 0
    timing = timed(partial(host.run, *words, expect=expect, real=True), cpu_of_commands)
    host.settle()
    return timing


def of_a_change(host: LargeHost) -> Timing:
    host.write(servers={"chat": {"top_k": 81 - host.settings["servers"]["chat"]["top_k"]}})
    return of_a_command("provision", host)


def of_a_route(path: str, host: LargeHost) -> Timing:
    """The CPU time is the door's and its loader's. The first request may fill a cache, and is left out."""
    body = ROUTES[path]
    cpu_seconds = partial(cpu_of, pid_of(host, "door"), pid_of(host, "keeper"))
    with requests.Session() as session:
        session.headers.update({"x-api-key": host.key, "Accept": "text/html", "X-Llamawright-Page": "1"})

        def ask() -> None:
            session.request("POST" if body else "GET", host.door_url + path, json=body).raise_for_status()

        ask()
        walls, cpus = zip(*(timed(ask, cpu_seconds) for _ in range(REQUESTS)), strict=True)
    return statistics.median(walls), statistics.mean(cpus)


def of_the_watch(hosts: list[LargeHost]) -> dict[str, list[Timing]]:
    """The watch looks whenever its settings are touched. The loader is left to itself meanwhile."""
    pids = {
        "a look of the watch": [host.watch_pids()[0] for host in hosts],
        "the idle loader, in that time": [pid_of(host, "keeper") for host in hosts],
    }
    before = {pid: cpu_of(pid) for each in pids.values() for pid in each}
    for _ in range(LOOKS):
        for host in hosts:
            os.utime(host.root / "private/setup.json")
        time.sleep(1.5)
    return {title: [(math.nan, (cpu_of(pid) - before[pid]) / LOOKS) for pid in each] for title, each in pids.items()}


def show(title: str, timings: list[Timing]) -> None:
    (wall, cpu), (large_wall, large_cpu) = timings
    growth = large_cpu / cpu if math.isnan(wall) else large_wall / wall
    figures = ("-" if math.isnan(each) else f"{1000 * each:.1f}" for each in (wall, large_wall, cpu, large_cpu))
    print(f"{title:<50}" + "".join(f"{each:>11}" for each in figures) + f"{growth:>8.1f}", flush=True)


def measure(hosts: list[LargeHost], only: list[str]) -> None:
    def row(title: str, time_it: Callable[[LargeHost], Timing], rounds: int = 1) -> None:
        if not only or any(title.startswith(word) for word in only):
            samples = zip(*([time_it(host) for host in hosts] for _ in range(rounds)), strict=True)
            show(title, [tuple(map(statistics.median, zip(*each, strict=True))) for each in samples])

    columns = (f"{kind}, {size}" for kind in ("ms", "CPU ms") for size in SIZES)
    print(" " * 50 + "".join(f"{column:>11}" for column in columns) + f"{'growth':>8}")
    for command in LOOKING:
        row(command, partial(of_a_command, command), ROUNDS)
    for path in ROUTES:
        row(path, partial(of_a_route, path))
    if not only or "watch" in only:
        for title, timings in of_the_watch(hosts).items():
            show(title, timings)
    for command in COMMANDS:
        row(command.removeprefix(FAILS), partial(of_a_command, command))
    row("provision, with one server changed", of_a_change)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=cache_dir() / "scale", help="where the two hosts are kept")
    parser.add_argument("--only", nargs="+", default=[], help="the rows to time, by how they begin, or `watch`")
    options = parser.parse_args()
    with ExitStack() as stack:
        folders = {size: options.folder.absolute() / str(size) for size in SIZES}
        measure([stack.enter_context(serving(folder, size)) for size, folder in folders.items()], options.only)


if __name__ == "__main__":
    main()
