"""The gate's checks on real llama.cpp: faults that show only in use, and honest changes that must pass."""

import argparse
import statistics
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.common import real_host
from tests.lab.engines import EARLIER, commit_trees, repository

PLANTED = ("crosstalk", "bad cache hit", "bad second ubatch", "dead cache", "wrong kernel")
PARTS = ("planted", "harmless", "step")


def rebuilt(host) -> dict:
    host.run("rebuild", expect=None)
    return host.history()[-1]["outcomes"][0]


def plant(host, change: str) -> None:
    host.upstream.commit(change)
    outcome = rebuilt(host)
    cause = " ".join(outcome["cause"].split())
    print(f"{change}: {outcome['verdict']} after {outcome['gate_seconds']:.0f} s. {cause}", flush=True)


def summarise(title: str, outcomes: list[dict]) -> None:
    verdicts = Counter(each["verdict"] for each in outcomes)
    seconds = statistics.median(each["gate_seconds"] for each in outcomes)
    divergence = max(each["divergence"] or 0 for each in outcomes)
    unbound = sorted({name for each in outcomes for name in each["unbound"]})
    print(f"{title}: {dict(verdicts)}; median gate {seconds:.0f} s; divergence to {divergence:.4f}; unbound {unbound}")
    for cause in (each["cause"] for each in outcomes if each["verdict"] != "promoted"):
        print(f"  {cause}")


def harmless_commits(host, count: int) -> None:
    outcomes = []
    for _ in range(count):
        host.upstream.commit("harmless")
        outcomes.append(rebuilt(host))
    summarise("a harmless commit", outcomes)


def real_steps(host, count: int) -> None:
    commit_trees(host.upstream.path, repository("llama.cpp"))
    outcomes = []
    for _ in range(count):
        outcomes.append(rebuilt(host))
        if outcomes[-1]["verdict"] == "promoted":
            host.run("rollback")
    summarise("a step between two releases", outcomes)


def run(part: str, folder: Path, model: Path, count: int) -> None:
    with real_host(folder, model, archive=EARLIER if part == "step" else None) as host:
        if part == "step":
            real_steps(host, count)
        elif part == "harmless":
            harmless_commits(host, count)
        else:
            for change in PLANTED if part == "planted" else ("leaking",):
                plant(host, change)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--parts", nargs="+", choices=(*PARTS, "leak"), default=PARTS, help="leak needs a thinker")
    parser.add_argument("--trials", type=int, default=20)
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            run(part, Path(folder), options.model.resolve(), options.trials)


if __name__ == "__main__":
    main()
