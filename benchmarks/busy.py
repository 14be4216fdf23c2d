"""A server's speed beside other work, under both supervisors, and a second root's compile. Needs root."""

import argparse
import os
import re
import secrets
import signal
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.common import environment_of, real_host, running, started_by_hand
from llamawright.agent.measure import ratios, texts
from llamawright.agent.measure.client import Client
from llamawright.agent.system.processes import command_line_of
from tests.lab.controller import Controller, eventually
from tests.lab.engines import COMPILE_PATIENCE, repository
from tests.lab.ports import free_port
from tests.lab.ssh_host import ssh_host

TOKENS = 12
ROUNDS = 5
IDLE_ROUNDS = 20
BUSY_LOOP = ["nice", "-n", "19", "sh", "-c", "while :; do :; done"]


def speed_of(client: Client) -> float:
    return client.complete(texts.STORY, TOKENS, cached=True)["timings"]["predicted_per_second"]


@contextmanager
def busy_processes(count: int):
    """Each has a session of its own, as other people's programs do."""
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(running(BUSY_LOOP, {}))
        yield


def compilers_with(flag: str) -> list[int]:
    """Ours are told from other people's by a flag that only our build has."""
    commands = {int(path.name): command_line_of(int(path.name)) for path in Path("/proc").glob("[0-9]*")}
    return [pid for pid, argv in commands.items() if flag in argv and Path(argv[0]).name in ("cc1", "cc1plus")]


def signal_compilers(flag: str, number: int) -> None:
    for pid in compilers_with(flag):
        with suppress(ProcessLookupError):
            os.kill(pid, number)


@contextmanager
def compilers_frozen(flag: str):
    try:
        signal_compilers(flag, signal.SIGSTOP)
        time.sleep(1)  # for any that was just starting
        signal_compilers(flag, signal.SIGSTOP)
        yield
    finally:
        signal_compilers(flag, signal.SIGCONT)


def beside_processes(title: str, client: Client, count: int, rounds: int = ROUNDS) -> None:
    shares = []
    for _ in range(rounds):
        idle = speed_of(client)
        with busy_processes(count):
            shares.append(speed_of(client) / idle)
    print(f"{title}, beside {count} busy process(es): {ratios.estimate(shares)}", flush=True)


def while_compiling(title: str, host: Controller, client: Client) -> None:
    """An option that no cache has seen makes the host compile everything."""
    flag = f"-fmax-errors={10**9 + secrets.randbelow(10**9)}"
    host.write(engine={"cmake": {"CMAKE_C_FLAGS": flag, "CMAKE_CXX_FLAGS": flag}})
    provision = host.start("provision")
    eventually(lambda: len(compilers_with(flag)) > 1)
    shares = []
    for _ in range(2 * ROUNDS):
        time.sleep(1)
        compiling = speed_of(client)
        with compilers_frozen(flag):
            shares.append(compiling / speed_of(client))
    host.run("cancel")
    host.finish(provision, expect=1)
    print(f"{title}, while the host compiles: {ratios.estimate(shares)}", flush=True)


def measure(title: str, host: Controller) -> Client:
    url = urlsplit(host.server()["url"])
    client = Client(url.hostname, url.port)
    speed_of(client)
    for count in (1, 2):
        beside_processes(title, client, count)
    while_compiling(title, host, client)
    return client


def in_the_background(folder: Path, model: Path) -> None:
    with real_host(folder, model) as host:
        server = host.server()
        ours = measure("llama.cpp in the background", host)
        environment = environment_of(server["pid"])
        del environment["GOMP_SPINCOUNT"]
        with started_by_hand(server["argv"], environment) as usual:
            speed_of(usual)
            pairs = [speed_of(ours) / speed_of(usual) for _ in range(IDLE_ROUNDS)]
            print(f"on an idle machine, against the usual spinning: {ratios.estimate(pairs)}", flush=True)
            for count in (1, 2):
                beside_processes("with the usual spinning", usual, count, rounds=3)


def compile_seconds(progress: str) -> float:
    return float(re.search(r"built .*? in (\d+) s", progress)[1])


def under_systemd(folder: Path, model: Path) -> None:
    with ssh_host(folder, binds={repository("ik_llama.cpp"): "/srv/real", model: "/srv/real.gguf"}) as host:
        host.patience = COMPILE_PATIENCE
        host.write(engine={"name": "ik_llama.cpp", "source": "/srv/real"})
        host.write(servers={"chat": {"model": "/srv/real.gguf", "context": 4096}})
        host.guest.run("echo 'recache = true' >> /etc/ccache.conf")
        cold = compile_seconds(host.run("provision").err)
        host.guest.run(": > /etc/ccache.conf")  # from here on, only the host's own cache

        second = Controller(folder, "second")
        second.patience, second.environment, second.settings = host.patience, host.environment, host.settings
        second.write(servers={"chat": {"port": free_port()}})
        (folder / "playbooks").mkdir()
        (folder / "playbooks/build.yaml").write_text("steps: [toolchain, build]")
        warm = compile_seconds(second.run("provision", "--playbook", "build").err)
        print(f"compiling: cold {cold:.0f} s, in a second root {warm:.0f} s ({warm / cold:.1%})", flush=True)
        measure("ik_llama.cpp under systemd", host)


def main() -> None:
    parts = {"background": in_the_background, "systemd": under_systemd}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for part in options.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(folder), options.model.resolve())


if __name__ == "__main__":
    main()
