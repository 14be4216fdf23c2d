"""Servers as systemd units, of the system or of one user."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from ..store.programs import CANNOT_RUN, TRIALS
from ..system import commands
from ..system.clock import wait_until
from ..system.files import read_text, remove, replace_file
from ..system.priority import USUAL_WEIGHT
from . import needrestart
from .supervisor import GRACE_SECONDS, Condition, Supervisor, is_alive

KILLED_CODES = ("2", "3")  # CLD_KILLED and CLD_DUMPED
WATCH = "watch"
SANDBOXED = "ProtectSystem=strict"
CGROUPS = "/proc/self/cgroup"
JOB_WEIGHT = 10  # beside servers of the usual weight
LEAST_WEIGHT = 1
HELD = "# Written by the stop task, and removed by start.\n[Unit]\nConditionPathExists=!/\n"


def unit_prefix(host_name: str) -> str:
    return f"llamawright-{host_name}"


def quoted(value: object) -> str:
    """Quote one word for a unit file."""
    escaped = str(value).replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")
    escaped = re.sub(r"[\x00-\x1f]", lambda control: f"\\x{ord(control[0]):02x}", escaped)
    return f'"{escaped}"'


def command_line(argv: Sequence[object]) -> str:
    """Quote a command for the Exec settings, which also expand `$`."""
    return " ".join(quoted(word).replace("$", "$$") for word in argv)


def transient_line(argv: Sequence[object]) -> str:
    """Quote a command for systemd-run, which expands `$` but not `%`."""
    return command_line(argv).replace("%%", "%")


class Systemd(Supervisor):
    restarts_what_crashes = True

    @cached_property
    def folder(self) -> Path:
        if self.setup.scope == "system":
            return Path("/etc/systemd/system")
        # The manager's own idea of the data folder, which a login's variables do not change.
        environment = self.systemctl("show-environment").output
        chosen = re.search(r"^XDG_DATA_HOME=(/.*)", environment, re.MULTILINE)
        data = Path(chosen[1]) if chosen else Path(self.setup.home) / ".local/share"
        return data / "systemd/user"

    @property
    def can_mount(self) -> bool:
        return self.setup.scope == "system"

    def unit(self, service: str, kind: str = "service") -> str:
        return f"{unit_prefix(self.setup.spec.name)}-{service}.{kind}"

    def systemctl(self, *words: str) -> commands.Finished:
        return commands.ask_systemd(["systemctl", f"--{self.setup.scope}", *words])

    def show(self, unit: str, name: str) -> str:
        return self.systemctl("show", "--value", "--property", name, unit).output.strip()

    def start(self, service: str) -> None:
        # A failure shows as a missing pid, with the log to explain it.
        self.systemctl("start", self.unit(service))

    def stop(self, service: str) -> None:
        if pid := self.pid(service):
            self.systemctl("stop", "--no-block", self.unit(service))
            if not wait_until(lambda: not is_alive(pid), GRACE_SECONDS, 0.01):
                self.systemctl("kill", self.unit(service))
        self.systemctl("stop", self.unit(service))
        # No failure or restart of this generation should count against the next.
        self.systemctl("reset-failed", self.unit(service))

    def pid(self, service: str) -> int | None:
        pid = self.show(self.unit(service), "MainPID")
        return int(pid) if pid.isdigit() and pid != "0" else None

    def exit_status(self, service: str) -> int | None:
        code = self.show(self.unit(service), "ExecMainCode")
        status = self.show(self.unit(service), "ExecMainStatus")
        if code == "0" or not status.isdigit():
            return None
        return -int(status) if code in KILLED_CODES else int(status)

    def has_neighbours(self) -> bool:
        return any(self.folder.glob(f"{unit_prefix('*')}.service"))

    def has_failed(self, service: str) -> bool:
        return self.show(self.unit(service), "Result") != "success"

    def condition(self, service: str) -> Condition:
        names = "MainPID,NRestarts,LoadState,SubState,ExecMainStatus"
        lines = self.systemctl("show", f"--property={names}", self.unit(service)).check(
            f"Cannot ask systemd about {self.unit(service)}"
        )
        shown = dict(line.split("=", 1) for line in lines.splitlines() if "=" in line)
        restarts = int(shown["NRestarts"])
        if shown["SubState"].startswith(("condition", "start")):
            return Condition(int(shown["MainPID"]) or None, restarts, True, is_starting=True)
        if pid := int(shown["MainPID"]):
            return Condition(pid, restarts, is_at_rest=shown["SubState"] != "running")
        # With Restart=always, any other way to have failed is a stop that did not go smoothly.
        # The unit's state cannot tell: `restart` may have reset it just after the refusal.
        was_refused = int(shown["ExecMainStatus"]) == CANNOT_RUN
        if was_refused or shown["SubState"] == "auto-restart":
            return Condition(None, restarts + 1)
        return Condition(None, restarts, is_at_rest=shown["LoadState"] in ("loaded", "masked"))

    def restart(self, service: str) -> None:
        # Never a stop and then a start: a kill between them would look like the owner's stop.
        self.systemctl("kill", "--signal=KILL", self.unit(service))
        self.systemctl("restart", self.unit(service))
        self.systemctl("reset-failed", self.unit(service))

    def hold(self, service: str, held: bool) -> None:
        drop_in = self._hold_file(service)
        if drop_in.exists() == held:
            return
        if held:
            drop_in.parent.mkdir(exist_ok=True)
            replace_file(drop_in, HELD)
        else:
            drop_in.unlink()
        self.reload()

    def mind_unloading(self, service: str) -> None:
        mark = str(self.layout.unloaded(service)).replace("%", "%%")
        self._set_drop_in(service, "door.conf", f"[Unit]\nConditionPathExists=!{mark}\n")

    def is_held(self, service: str) -> bool:
        return self._hold_file(service).exists()

    def _hold_file(self, service: str) -> Path:
        return self._drop_in(service, "stopped.conf")

    def fend_off_restarts(self) -> None:
        if self.setup.scope == "system":  # needrestart only lists a user's services
            with suppress(OSError):  # the way out must work on a full disk
                needrestart.exempt(unit_prefix(self.setup.spec.name))

    def start_watch(self, argv: Sequence[str]) -> None:
        self.activate_watcher(self.unit(WATCH), changed=False)

    def detach(
        self, name: str, argv: Sequence[str], afterwards: Sequence[str] = (), yielding: bool = True
    ) -> None:
        properties = ["OOMPolicy=continue"]
        if yielding:
            properties += [f"CPUWeight={self._job_weight}", "IOWeight=10", "TimeoutStopSec=20min"]
        if yielding and self.goes_first and self.setup.scope == "system":
            properties.append("Slice=-.slice")  # a weight counts only beside the servers'
        if afterwards:
            properties.append(f"ExecStopPost=-{transient_line(afterwards)}")
        options = [f"--property={line}" for line in properties]
        self._run_transient(self.unit(name), f"llamawright {name}", options, argv)

    @contextmanager
    def yielding(self) -> Iterator[None]:
        """A job otherwise keeps some weight, or it could not time or stop a busy server."""
        prefix = re.escape(unit_prefix(self.setup.spec.name))
        own_units = re.findall(rf"/({prefix}-[^/]*\.service)$", read_text(CGROUPS), re.MULTILINE)
        self._weigh(own_units[:1], LEAST_WEIGHT)
        try:
            with super().yielding():  # which counts where control groups do not divide the CPU
                yield
        finally:
            self._weigh(own_units[:1], self._job_weight)

    @property
    def _job_weight(self) -> int:
        return USUAL_WEIGHT if self.goes_first else JOB_WEIGHT

    def _weigh(self, units: Sequence[str], weight: int) -> None:
        for unit in units:
            self.systemctl("set-property", "--runtime", unit, f"CPUWeight={weight}")

    def _run_transient(
        self, unit: str, description: str, options: Sequence[str], argv: Sequence[str]
    ) -> None:
        run = ["systemd-run", f"--{self.setup.scope}", "--quiet", "--collect", f"--unit={unit}"]
        words = [word.replace("$", "$$") for word in argv]
        run += [f"--description={description}", *options, "--", *words]
        finished = commands.ask_systemd(run)
        # A first try that was cut off may have started it.
        if not finished.ok and self.show(unit, "ActiveState") != "active":
            finished.check(f"Cannot start {unit}")

    def mount(self, service: str, mounts: Mapping[str, str]) -> None:
        text = "[Service]\n"
        for at, file in sorted(mounts.items()):
            text += f"BindReadOnlyPaths={quoted('-' + file)}:{quoted(at)}\n"
        if mounts or self._drop_in(service, "models.conf").exists():
            self._set_drop_in(service, "models.conf", text)
        # A drop-in, so that a door changes no unit, and an owner's own template gets it too.
        is_sandboxed = SANDBOXED in read_text(self.folder / self.unit(service)).splitlines()
        if is_sandboxed and self.layout.prompts.exists():
            folder = quoted(f"-{self.layout.prompts}")
            text = f"[Service]\nBindPaths={folder}\nReadWritePaths={folder}\n"
            self._set_drop_in(service, "prompts.conf", text)

    def _drop_in(self, service: str, name: str) -> Path:
        return self.folder / f"{self.unit(service)}.d" / name

    def _set_drop_in(self, service: str, name: str, text: str) -> None:
        drop_in = self._drop_in(service, name)
        if read_text(drop_in) != text:
            drop_in.parent.mkdir(exist_ok=True)
            replace_file(drop_in, text)
            self.reload()

    def log_command(self, service: str, lines: int, follow: bool = False) -> list[str]:
        if service in TRIALS:
            return super().log_command(service, lines, follow)
        unit_flag = "--user-unit" if self.setup.scope == "user" else "--unit"
        command = ["journalctl", "--no-pager", "--quiet", "--output=cat"]
        command += [f"{unit_flag}={self.unit(service)}", f"--lines={lines}"]
        if follow:
            command.append("-f")
        return command

    def activate_watcher(self, unit: str, changed: bool) -> None:
        """Set a timer, a path unit or the watch going."""
        self.systemctl("restart" if changed else "start", unit).check(f"Cannot start {unit}")

    def reload(self) -> None:
        self.systemctl("daemon-reload").check("systemd cannot read the units")

    def links(self, unit: str, text: str) -> list[Path]:
        """List the links that enable a unit.

        `systemctl enable` would put a user's links outside their data folder.
        """
        targets = " ".join(re.findall(r"^WantedBy=(.*)", text, re.MULTILINE)).split()
        return [self.folder / f"{target}.wants" / unit for target in targets]

    def installed_units(self) -> list[str]:
        """List our units. The mark tells them from those of a host whose name begins with ours."""
        units = sorted(path for path in self.folder.glob(self.unit("*", "*")) if path.is_file())
        return [path.name for path in units if self.mark in read_text(path).splitlines()]

    @property
    def mark(self) -> str:
        return (
            f"# Written by llamawright for {self.layout.root}. Change the template, not this file."
        )

    def remove_unit(self, unit: str) -> None:
        self.systemctl("stop", unit)
        kept = "state" if unit.endswith(".timer") else "cache"
        self.systemctl("clean", f"--what={kept}", unit)
        self.systemctl("reset-failed", unit)
        links = self.folder.glob(f"*.wants/{unit}")
        for path in (*links, self.folder / f"{unit}.d", self.folder / unit):
            remove(path)

    def forget(self, service: str) -> None:
        self.remove_unit(self.unit(service))
        self.reload()

    def uninstall(self) -> None:
        # Timers and paths first, so that nothing starts a service again.
        for unit in sorted(self.installed_units(), key=lambda name: name.endswith(".service")):
            self.remove_unit(unit)
        self.reload()
        if self.setup.scope == "system":
            needrestart.forget(unit_prefix(self.setup.spec.name))
