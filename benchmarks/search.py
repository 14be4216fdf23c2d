"""Hosts tune themselves from nothing, beside a client. What they chose is raced against set-ups made by hand."""

import argparse
import secrets
import shlex
import statistics
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.common import hand_built_server, started_by_hand
from benchmarks.tuned_host import TunedHost, add_options, full_path, ollama, print_table
from llamawright.agent.engines.defaults import HUGE_PAGES
from llamawright.agent.measure import ratios
from llamawright.agent.measure.profiles import profile
from llamawright.agent.measure.stopwatch import Endpoint
from llamawright.agent.measure.work import Work
from llamawright.agent.store.records import describe
from llamawright.bench.contenders import Contender
from llamawright.bench.rounds import Case, run_heat
from llamawright.display.terminal import Terminal
from tests.lab.controller import Controller

BY_HAND, PLAIN_IK, OLLAMA = "llama.cpp, built by hand", "Plain ik_llama.cpp", "Ollama"
SMALLER = ["--ctx-size", "3072", "--cache-ram", "0"]  # so that all the servers fit in memory at once
LESSONS = 12
LONG_PROMPT = 2000


def fresh(name: str, count: int = 400) -> Work:
    """Requests that are made now, and that no search has seen."""
    seen = {question.text for question in profile(name).questions}
    made = profile(name, secrets.token_hex(), count).questions
    return Work(name, tuple({question.text: question for question in made if question.text not in seen}.values()))


@contextmanager
def a_client_every_minute(url: str):
    """Yield a list that gets the seconds which each of its requests took."""
    waits, is_done = [], threading.Event()

    def ask() -> None:
        for question in fresh("parsing").questions:
            began = time.monotonic()
            waits.append(Endpoint(f"{url}/v1", "chat").time(question).total)
            if is_done.wait(began + 60 - time.monotonic()):
                return

    client = threading.Thread(target=ask)
    client.start()
    try:
        yield waits
        assert client.is_alive(), "the client lost a request"
    finally:
        is_done.set()
        client.join()


def searched(folder: Path, options: argparse.Namespace) -> dict:
    host = TunedHost(folder, options)
    host.add("chat", options.model, options.workload)

    def search() -> dict:
        host.run("provision")
        with a_client_every_minute(host.url) as waits:
            found = host.await_its_search("chat")
        host.run("stop")
        return found | {"waits": waits}

    found = host.once("search", search)
    print(f"{describe(found['report']['values'])}: {found['minutes']:.1f} min", flush=True)
    return found


def race(searches: list[dict], folder: Path, options: argparse.Namespace) -> dict[str, dict]:
    """Searches that chose the same share one server."""
    ik = next(folder.glob("search-1/root/builds/ik_llama*/bin/llama-server"))
    plain = [str(ik), "-m", str(options.model), "--jinja", "--run-time-repack"]
    commands = {
        BY_HAND: ([hand_built_server(options.llama_cpp), "-m", str(options.model)], {}),
        PLAIN_IK: (plain, HUGE_PAGES),
        **{flags: ([*plain, *shlex.split(flags)], HUGE_PAGES) for flags in options.by_hand},
        **{describe(each["report"]["values"]): (each["argv"], each["environment"]) for each in searches},
    }
    with ExitStack() as stack:
        endpoints = {
            name: Endpoint.of(stack.enter_context(started_by_hand([*argv, *SMALLER], variables)))
            for name, (argv, variables) in commands.items()
        }
        url = stack.enter_context(ollama(options.ollama, {"chat": options.model}, folder))
        endpoints[OLLAMA] = Endpoint(f"{url}/v1", "chat")
        messages = fresh("parsing").questions
        for name, endpoint in endpoints.items():
            for question in messages[: 1 if name in (BY_HAND, PLAIN_IK, OLLAMA) else LESSONS]:
                endpoint.time(question)

        def heat(case: Case, work: Work | None, rounds: int, leaving_out=()) -> dict:
            names = [name for name in endpoints if name not in leaving_out]
            contenders = [Contender(name, endpoints[name].time_together, None) for name in names]
            result = run_heat(contenders, case, work, rounds, Terminal())
            assert not result.faults, result.faults
            return {name: [timing for (timing,) in turns] for name, turns in result.turns.items()}

        chats = Work("chat", tuple(question.asked_with(max_tokens=64) for question in profile("chat").questions))
        others = (OLLAMA, *options.by_hand)
        return {
            "parsing": heat(Case(None), Work("parsing", messages[LESSONS:]), options.rounds),
            "chat": heat(Case(None), chats, options.rounds // 2, others),
            "long": heat(Case(LONG_PROMPT), None, options.rounds // 6, others),
        }


def speed(heats: dict, case: str, name: str, against: str = BY_HAND) -> ratios.Ratio | None:
    """Answers count as if they were as long as the other's, and a long prompt until its first token."""
    if name not in heats[case]:
        return None
    pairs = zip(heats[case][against], heats[case][name], strict=True)
    if case == "long":
        return ratios.estimate([theirs.first / ours.first for theirs, ours in pairs])
    return ratios.estimate([theirs.total / ours.seconds_for(theirs.tokens) for theirs, ours in pairs])


def report(heats: dict, searches: list[dict], by_hand: list[str]) -> None:
    rows = []
    for name, answers in heats["parsing"].items():
        seconds = statistics.mean(timing.total for timing in answers)
        right = f"{sum(timing.right for timing in answers)} of {len(answers)}"
        rows.append([name, f"{seconds:.2f}", right, *(speed(heats, case, name) or "" for case in heats)])
    print_table(["Server", "Seconds a message", "Right", "Parsing", "Chat", "Long prompt"], rows)
    best = max([PLAIN_IK, *by_hand], key=lambda name: speed(heats, "parsing", name).value)
    rows = []
    for each in searches:
        name = describe(each["report"]["values"])
        times = [f"{each['first_gain'] or 0:.1f}", f"{each['minutes']:.1f}", f"{max(each['waits']):.1f}"]
        against_ik = [speed(heats, case, name, PLAIN_IK) for case in ("chat", "long")]
        rows.append([name, *times, speed(heats, "parsing", name, best), *against_ik])
    headings = ["Search", "First gain, min", "All, min", "Client's worst wait, s", "Of the best by hand"]
    print_table([*headings, "Chat, of plain ik's", "Long prompt, of plain ik's"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=full_path, help="SmolLM2-1.7B-Instruct at Q6_K")
    parser.add_argument("--searches", type=int, default=5)
    parser.add_argument("--workload", default="parsing")
    parser.add_argument("--rounds", type=int, default=24, help="messages to parse; 0 for no race")
    parser.add_argument("--by-hand", action="append", default=[], help="flags for ik_llama.cpp; may be repeated")
    add_options(parser)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folders = [folder / f"search-{number + 1}" for number in range(options.searches)]
        try:
            searches = [searched(each, options) for each in folders]
            if options.rounds:
                report(race(searches, folder, options), searches, options.by_hand)
        finally:
            for each in filter(Path.exists, () if options.folder else folders):
                Controller(each).run("destroy", "--yes")


if __name__ == "__main__":
    main()
