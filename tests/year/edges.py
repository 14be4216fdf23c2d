"""Joining the real agent to the simulated machine, at the places where it would touch the real one."""

import fcntl
import importlib
import io
import os
import pkgutil
import re
import sys
import time
import traceback
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import llamawright.agent
from llamawright.agent import errors, services
from llamawright.agent.builds import git
from llamawright.agent.door import control
from llamawright.agent.hardware import gpu, resources, software
from llamawright.agent.jobs import events
from llamawright.agent.measure.client import ANSWER_TIMEOUT, Client
from llamawright.agent.notify import delivery
from llamawright.agent.store import history, records
from llamawright.agent.store.programs import LOADER
from llamawright.agent.system import (
    accounts,
    archive,
    clock,
    commands,
    debug_log,
    download,
    engine_log,
    free_pages,
    packages,
    page_cache,
    ports,
    processes,
)
from tests.year import system
from tests.year.agents import NOWHERE
from tests.year.machine import Became
from tests.year.records import Bug
from tests.year.supervisors import LikeBackground, LikeSystemd

AGENT = bytes(100_000)
FILE_EFFECTS = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.truncate"}
REAL_WORLD = {"subprocess.Popen", "socket.__new__", "os.kill", "os.killpg", "os.exec", "os.posix_spawn"}

_joined = []  # the machine, while there is one


@contextmanager
def joined_to(machine):
    """Nothing but the agent may run inside this, since even `time.time` is replaced."""
    _watch_effects()
    with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        for owner, name, value in _attributes(machine):
            patch.setattr(owner, name, value)
        for function, replacement in _functions(machine).items():
            for module, name in _imports_of(function):
                patch.setattr(module, name, replacement)
        _joined.append(machine)
        try:
            yield
        finally:
            _joined.pop()


def _attributes(machine):
    def send(client, path, body=None, timeout=ANSWER_TIMEOUT):
        return system.send(machine, client, path, body, timeout)

    # By way of the machine each time, since a kill replaces its parts.
    yield time, "time", lambda: machine.clock.time()
    yield time, "time_ns", lambda: machine.clock.time_ns()
    yield time, "monotonic", lambda: machine.clock.monotonic()
    yield time, "perf_counter", lambda: machine.clock.monotonic()
    yield time, "sleep", lambda seconds: machine.agents.sleep(seconds)
    yield _clock_of_runs(), "cell_contents", lambda: machine.clock.time()
    yield os, "getpid", lambda: machine.agents.pid
    yield os, "killpg", lambda pid, signal: machine.agents.kill_group(pid, signal)
    yield os, "kill", lambda pid, signal: system.signal(machine, pid)
    yield os, "execvpe", _execvpe
    yield os, "execve", lambda program, argv, environment: machine.theirs.start(argv)
    yield os, "sched_getaffinity", lambda pid: set(range(system.CORES))
    yield os, "access", partial(_access, os.access)
    yield os, "environ", {"PATH": "/usr/bin", "HOME": str(machine.disk.models)}
    yield os, "nice", lambda change: 0
    yield os, "sched_setscheduler", lambda *_: None  # or the tests after this one would get only idle time
    for name in ("chdir", "fsync", "setpriority", "sched_setaffinity", "setpgid", "umask"):
        yield os, name, lambda *_: None
    yield fcntl, "flock", partial(_flock, fcntl.flock)
    yield Path, "read_text", _reader(machine, Path.read_text)
    yield Client, "_send", send
    yield debug_log.log, "disabled", True  # pytest would keep every line


def _functions(machine):
    """Give the replacement for each of the agent's own functions."""
    supervisor = LikeSystemd if machine.has_systemd else LikeBackground
    return {
        services.supervisor_named: lambda name, layout, setup: supervisor(machine, layout, setup),
        page_cache.read_ahead: lambda paths: None,
        free_pages.are_reported: lambda: False,
        engine_log.keep_text_out: lambda: None,
        archive.with_bytecode: lambda installed: AGENT,
        archive.door_name: lambda: "door-simulated.pyz",
        archive.door_with_bytecode: lambda: AGENT,
        archive.is_current: Path.exists,
        archive.own_file_for_others: lambda: Path(__file__),
        accounts.run_as: _run_as,
        clock.alarm: lambda seconds: machine.agents.alarm(seconds),
        commands._run: lambda argv, *_: system.run_program(machine, argv),
        commands.stream: lambda argv, *_: system.run_program(machine, argv),
        control.comes_first: lambda folder, loaded, newcomer: False,
        control.greeting: lambda folder, timeout=None: machine.door.greeting,
        control.loader_answers: lambda folder: LOADER in machine.door.pids,
        control.read_prompts_again: lambda folder, server, port, identity: None,
        control.save_prompts: lambda folder, server: None,
        control.reload: lambda folder: machine.door.reload(),
        control.settle: lambda folder: None,
        delivery._post_once: lambda url, token, body, headers: system.post(machine, body),
        download.download: lambda remote, target, reporter: system.download(target),
        events.to_the_journal: lambda: events.Events(NOWHERE),
        errors.as_failure: partial(_as_failure, machine, errors.as_failure),
        git.Clone: partial(_clone, machine),
        gpu.read_gpus: lambda: (),
        packages.missing: lambda tools: [],
        packages.manager_is_busy: lambda: False,
        ports._bind_error: lambda listen, port, option: system.bind_error(machine, port),
        ports.free_port: lambda: system.TRIAL_PORT,
        ports.listening_ports: lambda: {server.port for server in machine.servers.values()} | machine.door.ports,
        ports.connections_to: lambda port: machine.door.connections_to(port),
        processes.command_line_of: lambda pid: server.program.argv if (server := machine.server_with(pid)) else (),
        processes.llama_servers: lambda: machine.theirs.processes(),
        processes.ollamas: list,
        resources.read_cores: lambda: resources.Cores(system.CORES, system.CORES, 1),
        software.nvcc_programs: list,
        records.is_watched: lambda layout: machine.watcher.pid is not None,
    }


@cache
def _imports_of(function):
    return [(module, name) for module in _agent_modules() for name, value in vars(module).items() if value is function]


@cache
def _agent_modules():
    found = pkgutil.walk_packages(llamawright.agent.__path__, "llamawright.agent.")
    return [importlib.import_module(module.name) for module in found]


@cache
def _clock_of_runs():
    """Find where `Run` keeps the `time.time` that it took when it was defined."""
    (cell,) = [cell for cell in history.Run.__init__.__closure__ if cell.cell_contents is time.time]
    return cell


@cache
def _watch_effects():
    _agent_modules()
    _clock_of_runs()
    sys.addaudithook(_audit)


def _audit(event, arguments):
    if not _joined:
        return
    assert event not in REAL_WORLD, f"The simulation has no stand-in for this {event}."
    machine = _joined[-1]
    if machine.fuse is None:
        return
    if event in FILE_EFFECTS or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
        machine.effect(f"{event} {Path(str(arguments[0])).name}")


def _reader(machine, read_text):
    def read(path, *arguments, **options):
        if str(path).startswith(("/proc/", "/sys/")):
            return system.read_kernel_file(machine, str(path))
        return read_text(path, *arguments, **options)

    return read


def _access(access, path, mode):
    """Every process sees the same files here."""
    return access(re.sub(r"^/proc/\d+/root", "", str(path)), mode)


def _execvpe(program, argv, environment):
    raise Became(argv)


def _flock(flock, file, operation):
    try:
        flock(file, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        assert operation & fcntl.LOCK_NB, "The agent waits for a lock whose holder is waiting for it."
        raise


def _run_as(account, returns, work):
    try:
        return work()
    except Exception as error:
        raise errors.restore_failure(errors.as_failure(error).record()) from None


def _as_failure(machine, as_failure, error):
    if not isinstance(error, errors.Failure | OSError):
        machine.records.append(Bug("".join(traceback.format_exception(error))))
    return as_failure(error)


def _clone(machine, url, folder, reporter):
    return SimpleNamespace(newest=machine.upstream.newest, check_out=partial(machine.upstream.check_out, folder=folder))
