"""A house's hour on two models: a host that tuned itself, against llama.cpp's router mode and Ollama."""

import argparse
import statistics
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks import household
from benchmarks.common import hand_built_server, started_by_hand
from benchmarks.household import count_of, total_of
from benchmarks.search import BY_HAND, LONG_PROMPT, speed
from benchmarks.tuned_host import CONTEXT, TunedHost, add_options, full_path, ollama, print_table
from llamawright.agent.measure.stopwatch import Endpoint
from llamawright.agent.store.records import describe
from llamawright.bench.contenders import Contender
from llamawright.bench.rounds import Case, run_heat
from llamawright.display.terminal import Terminal

OURS = "llamawright"
WORKLOADS = {"chat": "parsing", "coder": "chat"}


@contextmanager
def ours(host: TunedHost, models: dict[str, Path], room: int, options: argparse.Namespace):
    host.run("start")  # a stopped server would not take the change
    host.write(door={"max_loaded": room})
    host.run("provision")
    loaded = [name for name, server in host.status()["servers"].items() if server["pid"]]
    assert len(loaded) <= room, loaded
    host.run("gc")  # an earlier run's saved prompts would have seen the hour
    try:
        yield host.url, {key: host.run("connect", "--key", key, "--json").json["api_key"] for key in household.MODELS}
    finally:
        host.run("stop")


@contextmanager
def router(host: TunedHost, models: dict[str, Path], room: int, options: argparse.Namespace):
    presets = host.folder / "presets.ini"
    presets.write_text("".join(f"[{name}]\nmodel = {model}\nc = {CONTEXT}\n" for name, model in models.items()))
    argv = [hand_built_server(options.llama_cpp), "--models-preset", str(presets), "--models-max", str(room)]
    with started_by_hand(argv, {"LLAMA_CACHE": str(host.folder / "empty")}) as client:
        yield f"http://127.0.0.1:{client.port}", {}


@contextmanager
def with_ollama(host: TunedHost, models: dict[str, Path], room: int, options: argparse.Namespace):
    variables = {"OLLAMA_MAX_LOADED_MODELS": str(room), "OLLAMA_CONTEXT_LENGTH": str(CONTEXT)}
    with ollama(options.ollama, models, host.folder, **variables) as url:
        yield url, {}


SYSTEMS = {OURS: ours, "router": router, "Ollama": with_ollama}


def tune(host: TunedHost, models: dict[str, Path]) -> dict[str, dict]:
    host.run("start", expect=None)
    host.run("provision")
    searches = {name: host.await_its_search(name) for name in models}
    host.run("stop")
    return searches


def race_on_long_prompts(found: dict, model: Path, options: argparse.Namespace) -> None:
    by_hand = [hand_built_server(options.llama_cpp), "-m", str(model), "--ctx-size", str(CONTEXT)]
    with started_by_hand(by_hand) as peer, started_by_hand(found["argv"], found["environment"]) as tuned:
        clients = {BY_HAND: peer, OURS: tuned}
        contenders = [Contender(name, Endpoint.of(client).time_together, None) for name, client in clients.items()]
        turns = run_heat(contenders, Case(LONG_PROMPT), None, options.long_prompts, Terminal()).turns
    heats = {"long": {name: [timing for (timing,) in each] for name, each in turns.items()}}
    print(f"The agent's model reads a long prompt {speed(heats, 'long', OURS)} times as fast as by hand.", flush=True)


def report(room: int, results: dict[str, dict]) -> None:
    rows = []
    for system, timings in results.items():
        waits = [[timing.total for timing in each] for each in timings.values()]
        cells = [f"{statistics.median(each):.1f}, {max(each):.1f}" if each else "" for each in waits]
        tokens = sum(timing.tokens for each in timings.values() for timing in each)
        rows.append([system, *cells, f"{total_of(timings):.0f}", count_of(timings), tokens])
    print(f"\nRoom for {room}. Each client's median and worst wait for a whole answer, in seconds:")
    print_table(["Server", *household.MODELS, "Total", "Requests", "Tokens written"], rows)
    finished = {name: each for name, each in results.items() if count_of(each) == max(map(count_of, results.values()))}
    if OURS in finished and (peers := [total_of(each) for name, each in finished.items() if name != OURS]):
        print(f"Our total is {total_of(results[OURS]) / min(peers):.2f} of the better peer's.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=full_path, help="SmolLM2-1.7B-Instruct at Q6_K")
    parser.add_argument("--coder", type=full_path, required=True, help="granite-3.1-1b-a400m, from relabel_granite.py")
    parser.add_argument("--seed", default="house")
    parser.add_argument("--long-prompts", type=int, default=4, help="to time the agent's model on; 0 for none")
    parser.add_argument("--rooms", type=int, nargs="*", default=[2, 1], help="how many models fit")
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    add_options(parser)
    options = parser.parse_args()
    models = {"chat": options.model, "coder": options.coder}
    with tempfile.TemporaryDirectory() as scratch:
        host = TunedHost(options.folder or Path(scratch), options)
        try:
            if OURS in options.systems:
                host.write(door={"keys": {client: {} for client in household.MODELS}})
                for name, model in models.items():
                    host.add(name, model, WORKLOADS[name])
                searches = host.once("house", lambda: tune(host, models))
                for name, found in searches.items():
                    print(f"{name}: {describe(found['report']['values'])}, in {found['minutes']:.1f} min", flush=True)
                if options.long_prompts:
                    race_on_long_prompts(searches["coder"], options.coder, options)
            for room in options.rooms:
                events = household.hour(f"{options.seed} {room}")  # no cache has seen them
                with ExitStack() as running:
                    servers = {
                        name: running.enter_context(SYSTEMS[name](host, models, room, options))
                        for name in options.systems
                    }
                    results = household.play_in_turns(events, servers, set(servers) - {OURS})
                report(room, results)
        finally:
            if not options.folder:
                host.run("destroy", "--yes")


if __name__ == "__main__":
    main()
