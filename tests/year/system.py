"""What the agent finds when it asks the simulated machine: /proc, programs, ports, HTTP and the notifier."""

import errno
import json
import math
import re
import urllib.error
from pathlib import Path

from llamawright.agent.engines.llama_cpp import REPORT_NAMES
from llamawright.agent.measure.client import BadAnswer, KeyRefused, NoAnswer
from llamawright.agent.system.commands import NOT_FOUND, Finished
from tests.year import upstream
from tests.year.disk import write_model
from tests.year.records import Message

TICKS = 100  # in a second
CORES = 4
TRIAL_PORT = 40000
PRIVATE_WORDS = "what a client wrote"  # which is in each server's log
MEMORY = "MemTotal: 16000000 kB\nMemAvailable: 12000000 kB\n"


def read_kernel_file(machine, path):
    if process := re.fullmatch(r"/proc/(\d+)/stat", path):
        return _process_stat(machine, int(process[1]))
    match path:
        case "/proc/sys/kernel/random/boot_id":
            return f"boot-{machine.boots}\n"
        case "/proc/sys/kernel/osrelease":
            return f"6.{machine.kernel}.0\n"
        case "/proc/cpuinfo":
            return f"model name: Simulated\nflags: {' '.join(machine.cpu_flags)}\n"
        case "/proc/meminfo":
            return MEMORY
        case "/proc/stat":
            return _machine_stat(machine)
        case "/proc/locks":
            return ""
    raise FileNotFoundError(errno.ENOENT, "No such file or directory", path)


def run_program(machine, argv):
    program, *words = map(str, argv)
    status, output = NOT_FOUND, ""
    match Path(program).name:
        case "c++" | "cc":
            status, output = 0, "c++ 12.2.0"
        case "getconf":
            status, output = 0, f"glibc 2.{machine.libc}"
        case "tail":
            status, output = 0, f"prompt: {PRIVATE_WORDS}"
        case "ionice":
            status = 0
        case "cmake":
            machine.effect("cmake")
            status, output = upstream.cmake(machine, words)
        case "llama-server" if Path(program).exists():
            status, output = 0, "system_info: " + " | ".join(f"{word} = 1" for word in REPORT_NAMES.values())
    return Finished(argv, status, output)


def bind_error(machine, port):
    return OSError(errno.EADDRINUSE, "Address already in use") if machine.holds(port) else None


def signal(machine, pid):
    """Do what `os.kill` does, which the agent uses only on the owner's own server."""
    if not (machine.theirs.running and pid == machine.theirs.running.pid):
        raise ProcessLookupError(errno.ESRCH, "No such process")
    machine.theirs.stop()


def download(target):
    target.parent.mkdir(parents=True, exist_ok=True)
    write_model(target)


def send(machine, client, path, body, timeout):
    """Do what `Client._send` does."""
    machine.effect(f"request {path}")
    if body:  # which is work, and no poll
        machine.agents.stop_oversleeping()
    machine.door.regulate_traffic()
    port = machine.door.inner_port_of(client.port)
    server = machine.server_at(port)
    if server is None:
        raise NoAnswer(f"{path} got no answer (refused)") from ConnectionRefusedError()
    seconds, status, content = server.answer(path, body, client.key, 0.5 if machine.is_loaded else 1)
    dies_in = server.dies_at - machine.clock.now
    if waited := min(seconds, timeout, max(dies_in, 0)):
        machine.wait(waited)
    if machine.server_at(port) is not server:
        raise NoAnswer(f"{path} got no answer (reset)") from ConnectionResetError()
    if seconds > timeout or math.isinf(seconds):
        raise NoAnswer(f"{path} got no answer (timed out)") from TimeoutError()
    if status != 200:
        raise (KeyRefused if status == 401 else BadAnswer)(f"{path} answered {status}: {json.dumps(content)}")
    return json.dumps(content)


def post(machine, body):
    """Take a webhook's message."""
    machine.effect("notify")
    run = json.loads(body)["run"]
    is_late = abs(machine.clock.time() - run["at"]) > 1
    troubles = set() if is_late else machine.troubles()
    if machine.in_service and machine.in_service.has_just_fallen_ill:
        troubles.discard("server")
    booted_at = machine.clock.time() - machine.clock.monotonic()
    message = Message(run, machine.notifier_is_reachable, troubles, is_late and run["at"] < booted_at)
    machine.records.append(message)
    machine.tell(f"MESSAGE {message}")
    if not message.arrived:
        raise urllib.error.URLError(ConnectionRefusedError())
    return 200, {}, b""


def _process_stat(machine, pid):
    server = machine.server_with(pid)
    if (
        not server
        and not machine.agents.is_alive(pid)
        and pid not in (machine.watcher.pid, *machine.door.pids.values())
    ):
        raise FileNotFoundError(errno.ENOENT, "No such process")
    ticks = int(server.cpu_seconds() * CORES * TICKS) if server else 0
    return f"{pid} (simulated) S 1 {'0 ' * 9}{ticks} {'0 ' * 38}"


def _machine_stat(machine):
    busy = machine.others_cpu_seconds() + sum(server.cpu_seconds() for server in machine.servers.values())
    idle = machine.clock.now - busy
    return f"cpu {int(busy * CORES * TICKS)} 0 0 {int(idle * CORES * TICKS)} 0 0 0 0 0 0\n"
