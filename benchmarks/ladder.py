"""The ladder: ways to serve one model, raced in one interleaved run. It rewrites docs/performance.md's figures."""

import argparse
import secrets
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from benchmarks import ladder_page as page
from benchmarks.common import hand_built_server, running, started_by_hand
from benchmarks.ladder_host import AT_ONCE, LadderHost
from llamawright.agent.engines import engine_named
from llamawright.agent.measure.profiles import profile
from llamawright.agent.measure.stopwatch import Endpoint
from llamawright.agent.measure.work import Work
from llamawright.agent.servers import warming
from llamawright.agent.spec import ServerSpec
from llamawright.agent.system.clock import wait_until
from llamawright.bench.contenders import Contender
from llamawright.bench.rounds import Case, Heat, run_heat
from llamawright.display.terminal import Terminal
from tests.lab.controller import is_healthy
from tests.lab.engines import repository
from tests.lab.ports import free_port

LONG_PROMPT = 2000
MESSAGES_FOR_A_CASE = 200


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


def fresh_messages() -> tuple[Work, Work]:
    """Two sets of messages to parse. None is in both, nor in what the host tuned itself on."""
    seen = {question.text for question in profile("parsing").questions}
    made = profile("parsing", secrets.token_hex(), 2 * MESSAGES_FOR_A_CASE).questions
    fresh = tuple({question.text: question for question in made if question.text not in seen}.values())
    return Work("parsing", fresh[::2]), Work("parsing", fresh[1::2])


def started(stack: ExitStack, server: dict) -> Endpoint:
    """Run a command that the host had, and send it what the host's watch would after a start."""
    client = stack.enter_context(started_by_hand(server["argv"], server["environment"]))
    if engine_named(server["engine"]).needs_anchors and client.slot_count() > 1:
        replace(client, slots_to_anchor=client.slot_count()).anchor_slots()
    endpoint = Endpoint.of(client)
    has_a_tree = any(word.startswith("suffix") for word in server["argv"])
    settings = ServerSpec(model=(), speculation="suffix" if has_a_tree else None)
    for question in warming.requests_for(profile("parsing"), settings):
        endpoint.time(question)
    return endpoint


def race(ours: dict[str, dict], folder: Path, options: argparse.Namespace) -> dict[str, Heat]:
    """Start every server, and time each case. The others are compared with the first."""
    singly, together = fresh_messages()
    few = options.rounds // 4
    with ExitStack() as stack:
        by_hand = started_by_hand([hand_built_server(options.llama_cpp), "-m", str(options.model)])
        endpoints = {
            page.BY_HAND: Endpoint.of(stack.enter_context(by_hand)),
            page.OLLAMA: stack.enter_context(ollama(options.ollama, options.model, folder)),
            **{name: started(stack, server) for name, server in ours.items()},
        }

        def heat(case: Case, work: Work | None, rounds: int, leaving_out: set[str]) -> Heat:
            names = [name for name in endpoints if name not in leaving_out]
            contenders = [Contender(name, endpoints[name].time_together, None) for name in names]
            result = run_heat(contenders, case, work, rounds, Terminal())
            assert not result.faults, result.faults
            return result

        return {
            "singly": heat(Case(None), singly, options.rounds, set()),
            "together": heat(Case(None, AT_ONCE), together, few, {page.OLLAMA, page.PROVISIONED}),
            "long": heat(Case(LONG_PROMPT), None, few, {page.OLLAMA, page.PROVISIONED, page.SLOTS}),
        }


def version_of(source: Path) -> str:
    words = ["git", "-C", source, "log", "-1", "--format=%s"]
    return subprocess.check_output(words, text=True).strip()


def full_path(text: str) -> Path:
    return Path(text).resolve()


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=full_path, help="SmolLM2-1.7B-Instruct at Q6_K")
    parser.add_argument("--llama-cpp", type=full_path, help="a git checkout; the pinned source by default")
    parser.add_argument("--ik", type=full_path, help="likewise, of ik_llama.cpp")
    installed_ollama = shutil.which("ollama")
    parser.add_argument("--ollama", default=installed_ollama, required=not installed_ollama)
    parser.add_argument("--types", default="Q4_K_M,Q4_0,IQ4_KS", help="the quantisations to try")
    parser.add_argument("--rounds", type=int, default=12, help="messages to parse; the other cases get a quarter")
    parser.add_argument("--folder", type=full_path, help="keep the host here, and reuse each stage that is done")
    return parser.parse_args()


def main() -> None:
    options = arguments()
    llama_cpp = options.llama_cpp or repository("llama.cpp")
    ik = options.ik or repository("ik_llama.cpp")
    with tempfile.TemporaryDirectory() as scratch:
        host = LadderHost(options.folder or Path(scratch), options.model, llama_cpp, ik)
        try:
            ours = {
                page.PROVISIONED: host.stage("provisioned", host.provisioned),
                page.TUNED: host.stage("tuned", host.tuned_by_itself),
                page.QUANTISED: host.stage("quantised", lambda: host.quantised(options.types)),
                page.SLOTS: host.stage("slots", host.with_slots),
            }
            ours = {name: server for name, server in ours.items() if server}
            host.run("stop")
            heats = race(ours, host.folder, options)
            ollama_version = subprocess.check_output([options.ollama, "--version"], text=True).split()[-1]
            versions = {"llama.cpp": version_of(llama_cpp), "ik_llama.cpp": version_of(ik), "Ollama": ollama_version}
            page.write(heats, ours, versions)
        finally:
            if not options.folder:
                host.run("destroy", "--yes")


if __name__ == "__main__":
    main()
