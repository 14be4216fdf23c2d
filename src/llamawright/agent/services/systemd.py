"""Servers as systemd units, of the system or of one user."""

import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from ..errors import BadInput
from ..launcher import TRIAL
from ..system import commands
from ..system.files import read_text, remove, replace_file
from ..system.waiting import wait_until
from .supervisor import GRACE_SECONDS, Supervisor, is_alive

KILLED_CODES = ("2", "3")  # CLD_KILLED and CLD_DUMPED


def unit_prefix(host_name: str) -> str:
    return f"llamawright-{host_name}"


def quoted(value: object) -> str:
    """One word in a unit file."""
    escaped = str(value).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    escaped = re.sub(r"[\x00-\x1f]", lambda control: f"\\x{ord(control[0]):02x}", escaped)
    return f'"{escaped}"'


def command_line(argv: Sequence[object]) -> str:
    """For the Exec settings, which also expand `$`."""
    return " ".join(quoted(word).replace("$", "$$") for word in argv)


def transient_line(argv: Sequence[object]) -> str:
    """systemd-run expands `$` but not `%`."""
    return command_line(argv).replace("%%", "%")


def proxy_program() -> str:
    if program := shutil.which("systemd-socket-proxyd", path="/usr/lib/systemd:/lib/systemd"):
        return program
    raise BadInput("`idle_unload` needs systemd-socket-proxyd, which the host lacks.", "Remove that setting.")


class Systemd(Supervisor):
    @cached_property
    def folder(self) -> Path:
        if self.setup.scope == "system":
            return Path("/etc/systemd/system")
        # The manager's own idea of the data folder, which a login's variables do not change.
        chosen = re.search(r"^XDG_DATA_HOME=(/.*)", self.systemctl("show-environment").output, re.MULTILINE)
        data = Path(chosen[1]) if chosen else Path(self.setup.home) / ".local/share"
        return data / "systemd/user"

    @property
    def can_mount(self) -> bool:
        return self.setup.scope == "system"

    def unit(self, slot: str, kind: str = "service") -> str:
        return f"{unit_prefix(self.setup.spec.name)}-{slot}.{kind}"

    def systemctl(self, *words: str) -> commands.Finished:
        return commands.run(["systemctl", f"--{self.setup.scope}", *words], timeout=180)

    def show(self, unit: str, name: str) -> str:
        return self.systemctl("show", "--value", "--property", name, unit).output.strip()

    def start(self, slot: str) -> None:
        self.systemctl("start", self.unit(slot))  # a failure shows as a missing pid, with the log to explain it

    def stop(self, slot: str) -> None:
        if pid := self.pid(slot):
            self.systemctl("stop", "--no-block", self.unit(slot))
            if not wait_until(lambda: not is_alive(pid), GRACE_SECONDS, 0.01):
                self.systemctl("kill", self.unit(slot))
        self.systemctl("stop", self.unit(slot))
        # Neither a rejected candidate nor an earlier generation's restarts should count against the next.
        self.systemctl("reset-failed", self.unit(slot))

    def pid(self, slot: str) -> int | None:
        pid = self.show(self.unit(slot), "MainPID")
        return int(pid) or None if pid.isdigit() else None

    def exit_status(self, slot: str) -> int | None:
        code, status = (self.show(self.unit(slot), name) for name in ("ExecMainCode", "ExecMainStatus"))
        if code == "0" or not status.isdigit():
            return None
        return -int(status) if code in KILLED_CODES else int(status)

    def has_neighbours(self) -> bool:
        return any(self.folder.glob(f"{unit_prefix('*')}.service"))

    def has_failed(self, slot: str) -> bool:
        return self.show(self.unit(slot), "Result") != "success"

    def stopped_by_owner(self, slot: str) -> bool:
        return self.show(self.unit(slot), "ActiveState") == "inactive" and not self.has_proxy(slot)

    def require_socket_activation(self) -> None:
        proxy_program()

    def proxy_unit(self, slot: str, kind: str = "service") -> str:
        return self.unit(f"proxy-{slot}", kind)

    def has_proxy(self, slot: str) -> bool:
        return self.systemctl("is-active", self.proxy_unit(slot, "socket")).ok

    def remove_proxy(self, slot: str) -> None:
        units = (self.proxy_unit(slot, "socket"), self.proxy_unit(slot))
        self.systemctl("stop", *units)
        self.systemctl("reset-failed", *units)

    def watch_for_crashes(self, slot: str) -> Callable[[], int]:
        seen = 0

        def watch() -> int:
            nonlocal seen
            restarts = self.show(self.unit(slot), "NRestarts")  # not the owner's own restarts, which reset it
            earlier, seen = seen, int(restarts) if restarts.isdigit() else seen
            return max(0, seen - earlier)

        return watch

    def detach(self, name: str, argv: Sequence[str], afterwards: Sequence[str] = (), yielding: bool = True) -> None:
        properties = ["OOMPolicy=continue", *("CPUWeight=10", "IOWeight=10", "TimeoutStopSec=20min") * yielding]
        properties += [f"ExecStopPost=-{transient_line(afterwards)}"] if afterwards else []
        self.run_transient(self.unit(name), f"llamawright {name}", [f"--property={each}" for each in properties], argv)

    def run_transient(self, unit: str, description: str, options: Sequence[str], argv: Sequence[str]) -> None:
        run = ["systemd-run", f"--{self.setup.scope}", "--quiet", "--collect", f"--unit={unit}"]
        words = [word.replace("$", "$$") for word in argv]
        commands.run([*run, f"--description={description}", *options, "--", *words]).check(f"Cannot start {unit}")

    def mount(self, slot: str, mounts: Mapping[str, str]) -> None:
        drop_in = self.folder / f"{self.unit(slot)}.d" / "models.conf"
        lines = [f"BindReadOnlyPaths={quoted('-' + file)}:{quoted(at)}\n" for at, file in sorted(mounts.items())]
        text = "".join(["[Service]\n", *lines])
        if (mounts or drop_in.exists()) and read_text(drop_in) != text:
            drop_in.parent.mkdir(exist_ok=True)
            replace_file(drop_in, text)
            self.reload()

    def log_command(self, slot: str, lines: int, follow: bool = False) -> list[str]:
        if slot == TRIAL:
            return super().log_command(slot, lines, follow)
        unit = f"--{'user-' if self.setup.scope == 'user' else ''}unit={self.unit(slot)}"
        return ["journalctl", "--no-pager", "--quiet", "--output=cat", unit, f"--lines={lines}"] + ["-f"] * follow

    def reload(self) -> None:
        self.systemctl("daemon-reload").check("systemd cannot read the units")

    def links(self, unit: str, text: str) -> list[Path]:
        """What enables a unit. `systemctl enable` would put a user's links outside their data folder."""
        targets = " ".join(re.findall(r"^WantedBy=(.*)", text, re.MULTILINE)).split()
        return [self.folder / f"{target}.wants" / unit for target in targets]

    def installed_units(self) -> list[str]:
        """Ours name our folder, which tells them from those of a host whose name begins with ours."""
        units = sorted(path for path in self.folder.glob(self.unit("*", "*")) if path.is_file())
        return [path.name for path in units if self.mark in read_text(path).splitlines()]

    @property
    def mark(self) -> str:
        return f"# Written by llamawright for {self.layout.root}. Change the template, not this file."

    def remove_unit(self, unit: str) -> None:
        self.systemctl("stop", unit)
        if unit.endswith(".timer"):
            self.systemctl("clean", "--what=state", unit)
        else:
            self.systemctl("clean", "--what=cache", unit)
        self.systemctl("reset-failed", unit)
        for path in (*self.folder.glob(f"*.wants/{unit}"), self.folder / f"{unit}.d", self.folder / unit):
            remove(path)

    def forget(self, slot: str) -> None:
        self.remove_proxy(slot)
        self.remove_unit(self.unit(slot))
        self.reload()

    def uninstall(self) -> None:
        # Timers and paths first, so that nothing starts a service again.
        for unit in sorted(self.installed_units(), key=lambda name: name.endswith(".service")):
            self.remove_unit(unit)
        self.reload()
