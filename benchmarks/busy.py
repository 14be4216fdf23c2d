"""A server's speed beside other work, under systemd and with no root. Needs root.

The engine is built once, on this machine. In a guest, the product then starts that program in the stand-in's place,
by way of `wrapper`, so it has the real unit, sandbox and launcher with no second compile.
"""

import argparse
import os
import re
import secrets
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from benchmarks.common import started_by_hand
from llamawright.agent.engines.defaults import HUGE_PAGES
from llamawright.agent.measure import ratios, texts
from llamawright.agent.measure.client import Client
from llamawright.agent.spec import CheckName
from llamawright.agent.store.standing import SPINS
from llamawright.agent.system.processes import command_line_of
from tests.lab.controller import Controller, eventually
from tests.lab.engines import host_ccache, repository, start_building
from tests.lab.ports import free_port
from tests.lab.ssh_host import SshHost, ssh_host
from tests.lab.upstream import Upstream

TOKENS = 12
IDLE_TOKENS = 6  # many short pairs, since the cost is far less than the machine's drift
IDLE_SECONDS = 120
SECONDS_BESIDE = {1: 50, 2: 10}  # by the count of busy processes
COMPILE_SECONDS = 12
FEWEST_PAIRS = 4
MODEL, SOURCE, PROGRAM = "/srv/real.gguf", "/srv/real", "/srv/llama-server"  # in the guest


@dataclass(frozen=True)
class Subject:
    engine: str
    source: Path
    model: Path
    program: Path
    spins: str | None


def speed_of(client: Client, tokens: int = TOKENS) -> float:
    return client.complete(texts.STORY, tokens, cached=True)["timings"]["predicted_per_second"]


def pairs_for(seconds: float) -> Iterator[int]:
    deadline, number = time.monotonic() + seconds, 0
    while number < FEWEST_PAIRS or time.monotonic() < deadline:
        yield number
        number += 1


def report(title: str, shares: list[float]) -> None:
    print(f"{title}: {ratios.estimate(shares)}", flush=True)


@contextmanager
def busy_processes(host: SshHost, count: int):
    """Each has the usual priority, and a session and a control group of its own among the users'."""
    units = [f"neighbour-{number}" for number in range(count)]
    for unit in units:
        host.guest.run(f"systemd-run --unit={unit} --collect --slice=user.slice sh -c 'while :; do :; done'")
    try:
        yield
    finally:
        host.guest.run(f"systemctl stop {' '.join(units)}")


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


def against_usual_spinning(host: SshHost, ours: Client, subject: Subject) -> list[float]:
    """The same program and arguments, started by hand. Which of the two goes first alternates."""
    _, _, _, _, _, *arguments = host.guest.run(f"cat /proc/{host.server()['pid']}/cmdline").stdout.split("\0")[:-1]
    arguments[arguments.index("--model") + 1] = str(subject.model)
    shares = []
    with started_by_hand([str(subject.program), *arguments], HUGE_PAGES) as usual:
        speed_of(usual)
        for number in pairs_for(IDLE_SECONDS):
            speeds = {each.port: speed_of(each, IDLE_TOKENS) for each in ((ours, usual), (usual, ours))[number % 2]}
            shares.append(speeds[ours.port] / speeds[usual.port])
    return shares


def beside_processes(host: SshHost, client: Client, count: int) -> list[float]:
    shares = []
    for _ in pairs_for(SECONDS_BESIDE[count]):
        idle = speed_of(client)
        with busy_processes(host, count):
            shares.append(speed_of(client) / idle)
    return shares


def while_compiling(host: SshHost, client: Client) -> list[float]:
    """An option that no cache has seen makes the host compile everything. It is cancelled half way."""
    flag = f"-fmax-errors={10**9 + secrets.randbelow(10**9)}"
    host.write(engine={"source": SOURCE, "cmake": {"CMAKE_C_FLAGS": flag, "CMAKE_CXX_FLAGS": flag}})
    provision = host.start("provision", "--playbook", "serve")
    eventually(lambda: len(compilers_with(flag)) > 1)
    shares = []
    for _ in pairs_for(COMPILE_SECONDS):
        time.sleep(0.3)
        compiling = speed_of(client)
        with compilers_frozen(flag):
            shares.append(compiling / speed_of(client))
    host.run("cancel")
    host.finish(provision, expect=1)
    return shares


@contextmanager
def serving(folder: Path, subject: Subject, has_root: bool):
    stand_in = Upstream(folder / "stand-in", subject.engine)
    binds = {stand_in.path: "/srv/stand-in", subject.source: SOURCE, subject.model: MODEL}
    with ssh_host(folder, sudo=has_root, binds=binds) as host:
        Path(shutil.copy(subject.program, f"{host.guest.root}{PROGRAM}")).chmod(0o755)
        chat = {"model": MODEL, "context": 4096, "wrapper": ["sh", "-c", f'shift; exec {PROGRAM} "$@"', "sh"]}
        host.write(engine={"name": subject.engine, "source": "/srv/stand-in"}, servers={"chat": chat})
        host.write(gate={"skip": get_args(CheckName)})
        if subject.spins:
            host.write(servers={"chat": {"environment": {SPINS: subject.spins}}})
        if not has_root:
            host.write(scope="user", supervisor="background")
        (folder / "playbooks").mkdir()
        (folder / "playbooks/serve.yaml").write_text("steps: [toolchain, build, models, units, serve]")
        host.run("provision", "--playbook", "serve")
        yield host


def measure(title: str, folder: Path, subject: Subject, has_root: bool) -> None:
    with serving(folder, subject, has_root) as host:
        client = Client(host.guest.address, 8888)
        speed_of(client)
        report(f"{title}, idle, against the engine's own spinning", against_usual_spinning(host, client, subject))
        for count in SECONDS_BESIDE:
            report(f"{title}, beside {count} busy process(es)", beside_processes(host, client, count))
        report(f"{title}, while the host compiles", while_compiling(host, client))


def compile_seconds(progress: str) -> float:
    return float(re.search(r"built .*? in (\d+) s", progress)[1])


def in_a_second_root(folder: Path, subject: Subject) -> None:
    """This takes a whole compile."""
    with ssh_host(folder, binds={subject.source: SOURCE}) as host:
        host.write(engine={"name": subject.engine, "source": SOURCE})
        host.guest.run("echo 'recache = true' >> /etc/ccache.conf")
        cold = compile_seconds(host.finish(start_building(host)).err)
        host.guest.run(": > /etc/ccache.conf")  # from here on, only the host's own cache
        second = Controller(folder, "second")
        second.environment, second.settings = host.environment, host.settings
        second.write(servers={"chat": {"port": free_port()}})
        warm = compile_seconds(second.finish(start_building(second)).err)
        print(f"compiling: cold {cold:.0f} s, in a second root {warm:.0f} s ({warm / cold:.1%})", flush=True)


def built(folder: Path, engine: str, source: Path) -> Path:
    host = Controller(folder)
    host.environment |= host_ccache()
    host.write(local=True, root=folder / "root", supervisor="background", engine={"name": engine, "source": source})
    host.write(servers={"chat": {"model": "/none.gguf", "port": free_port()}})
    host.finish(start_building(host))
    (program,) = folder.glob("root/builds/*/bin/llama-server")
    return program


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--ik", type=Path, help="a checkout of ik_llama.cpp, to measure in place of llama.cpp")
    parser.add_argument(
        "--parts", nargs="+", choices=("systemd", "no-root", "second-root"), default=["systemd", "no-root"]
    )
    parser.add_argument("--spins", help="a count to try in place of the product's")
    options = parser.parse_args()
    engine = "ik_llama.cpp" if options.ik else "llama.cpp"
    source = options.ik.resolve() if options.ik else repository(engine)
    with tempfile.TemporaryDirectory() as builds:
        subject = Subject(engine, source, options.model.resolve(), built(Path(builds), engine, source), options.spins)
        for part in options.parts:
            with tempfile.TemporaryDirectory() as folder:
                if part == "second-root":
                    in_a_second_root(Path(folder), subject)
                else:
                    measure(f"{engine}, {part}", Path(folder), subject, has_root=part == "systemd")


if __name__ == "__main__":
    main()
