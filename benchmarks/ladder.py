"""The ladder: five ways to serve one model, raced in one interleaved run. It rewrites docs/performance.md's figures."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from benchmarks import ladder_page
from benchmarks.common import hand_built_server, running, started_by_hand
from llamawright.agent.answers import Limits
from llamawright.agent.engines.defaults import HUGE_PAGES
from llamawright.agent.hardware.bandwidth import read_bandwidth
from llamawright.agent.hardware.facts import read_facts
from llamawright.agent.measure.profiles import profile
from llamawright.agent.measure.stopwatch import Endpoint
from llamawright.agent.models.shape import Shape
from llamawright.agent.state import Model
from llamawright.agent.system.waiting import wait_until
from llamawright.bench.contenders import Contender
from llamawright.bench.rounds import Case
from llamawright.bench.run import run_bench
from llamawright.display import speed
from llamawright.display.terminal import Terminal
from tests.lab.contract import free_port
from tests.lab.controller import Controller, is_healthy
from tests.lab.engines import COMPILE_PATIENCE, build_without_avx, host_ccache, repository

DEPTH = 200
UNSEEN = slice(-16, None)  # `tune` neither searches nor proves on these


def our_host(folder: Path, model: Path) -> Controller:
    host = Controller(folder)
    host.patience = 3 * COMPILE_PATIENCE
    host.root = folder / "root"
    host.environment |= host_ccache()
    if not host.file.exists():
        engine = {"name": "auto", "source": repository("llama.cpp"), "other": repository("ik_llama.cpp")}
        servers = {"chat": {"model": model, "port": free_port()}}
        host.write(local=True, root=host.root, supervisor="background", engine=engine, servers=servers)
    host.run("provision")
    return host


def tune(host: Controller) -> dict:
    process = host.start("tune", "--workload", "parsing", "--budget", "15m", "--yes", "--json")
    sys.stderr.writelines(process.stderr)
    return host.finish(process).json


def once(path: Path, make):
    """Keep the result of `make` in a file, so that `--folder` can race again without tuning again."""
    if not path.exists():
        path.write_text(json.dumps(make()))
    return json.loads(path.read_text())


@contextmanager
def ollama(program: str, model: Path, folder: Path):
    address = f"127.0.0.1:{free_port()}"
    environment = {"HOME": str(folder), "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1", "OLLAMA_KEEP_ALIVE": "-1"}
    (folder / "Modelfile").write_text(f"FROM {model}\n")
    with running([program, "serve"], environment):
        assert wait_until(lambda: is_healthy(f"http://{address}", "/"), 60)
        create = [program, "create", "ladder", "-f", folder / "Modelfile"]
        subprocess.run(create, env=environment, check=True, capture_output=True)
        yield Endpoint(f"http://{address}/v1", "ladder")


def limits_for(model: Path) -> Limits:
    facts = read_facts()
    shape = Shape.of(Model(path=str(model), origin="", size=0, identity="", acquired_at=0))
    bytes_per_token = shape.weights_read_per_token() + shape.cache_read_per_token(DEPTH)
    return Limits(
        context=4096,
        bandwidth=read_bandwidth(facts.cores.logical, facts.memory.available),
        bytes_per_token={str(DEPTH): bytes_per_token},
        speculating=False,
        tuned=False,
        hidden_vectors=False,
    )


def race(host: Controller, provisioned: list[str], options: argparse.Namespace):
    """Start all five servers, and return their results on the parsing job and on made-up prompts."""
    model = options.model.resolve()
    parsing = profile("parsing")
    work = replace(parsing, questions=parsing.questions[UNSEEN])
    terminal = Terminal()
    portable = build_without_avx(host.folder / "portable", model)
    with ExitStack() as stack:

        def start(argv, environment=None):
            client = stack.enter_context(started_by_hand([*map(str, argv)], environment))
            return Endpoint.of(client)

        endpoints = {  # the others are compared with the first
            ladder_page.BY_HAND: start([hand_built_server(), "-m", model]),
            "llama.cpp without AVX": start([portable, "-m", model]),
            ladder_page.OLLAMA: stack.enter_context(ollama(options.ollama, model, host.folder)),
            "llamawright, as provisioned": start(provisioned, HUGE_PAGES),
            ladder_page.TUNED: start(host.server()["argv"], HUGE_PAGES),
        }
        limits = limits_for(model)
        contenders = [Contender(name, endpoint.time_together, limits) for name, endpoint in endpoints.items()]
        job = run_bench(contenders, [Case(depth=None)], work, options.rounds, terminal)
        speeds = run_bench(contenders, [Case(DEPTH)], None, options.rounds // 3, terminal)
    speed.bench(job)
    speed.bench(speeds)
    return job, speeds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="SmolLM2-1.7B-Instruct at Q6_K")
    installed_ollama = shutil.which("ollama")
    parser.add_argument("--ollama", default=installed_ollama, required=not installed_ollama)
    parser.add_argument("--rounds", type=int, default=9, help="messages to parse; 0 for no race")
    parser.add_argument("--again", type=int, default=0, help="times to tune the tuned server")
    parser.add_argument("--folder", type=Path, help="keep the host here, and reuse its tuning")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        host = our_host(options.folder or Path(scratch), options.model.resolve())
        try:
            provisioned = once(host.folder / "provisioned.json", lambda: host.server()["argv"])
            report = once(host.folder / "tuned.json", lambda: tune(host))
            if options.rounds:
                job, speeds = race(host, provisioned, options)
                ladder_page.write(job, speeds, report)
            for _ in range(options.again):
                again = tune(host)
                print(f"tuned again in {again['seconds']:.0f} s, changed: {again['adopted']}. {again['conclusion']}")
        finally:
            if not options.folder:
                host.run("destroy", "--yes")


if __name__ == "__main__":
    main()
