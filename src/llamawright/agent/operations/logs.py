"""What has happened on the host: its history, and its logs."""

import select
import subprocess
import sys
import threading

from ..errors import Failure
from ..host import Host
from ..services.supervisor import tail_command
from ..store.history import Run, read
from ..store.programs import DOOR, KEEPER, slot_of
from .choosing import chosen_server
from .queries import History, Logs


def history(host: Host, asked: History) -> list[Run]:
    return read(host.layout.history, last=asked.runs)


def logs(host: Host, asked: Logs) -> None:
    command = _command_for(host, asked)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as reader:
        _end_with_the_caller(reader)
        for line in reader.stdout or ():
            host.reporter.note(line.rstrip("\n"))


def _command_for(host: Host, asked: Logs) -> list[str]:
    if asked.log is None:
        slot = slot_of(chosen_server(host, asked.server))
        return host.supervisor.log_command(slot, asked.lines, asked.follow)
    if asked.log in (DOOR, KEEPER):
        return host.supervisor.log_command(asked.log, asked.lines, asked.follow)
    path = host.layout.log(asked.log)
    if not asked.follow and not path.exists():
        raise Failure(f"There is no {asked.log} log on {host.spec.name} yet.")
    return tail_command(path, asked.lines, asked.follow)


def _end_with_the_caller(process: subprocess.Popen[str]) -> None:
    """Kill the process when the controller hangs up, which a quiet log would never reveal."""

    def watch() -> None:
        hang_up = select.poll()
        hang_up.register(sys.stdout, select.POLLERR | select.POLLHUP)
        hang_up.poll()
        process.kill()

    threading.Thread(target=watch, daemon=True).start()
