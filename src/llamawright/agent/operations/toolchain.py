"""Making the host ready: a new VM's first boot, tools, accounts and the agent."""

import os
import shutil
import stat
from pathlib import Path

from ..builds.recipe import missing_for
from ..door.certificate import read_certificate
from ..errors import BadInput, Failure
from ..generations.candidate import from_host_file
from ..hardware import drivers
from ..host import Host
from ..schedule.calendar import next_after
from ..servers.ports import require_port, require_port_for_the_door
from ..store import applied
from ..store.state import boot_id
from ..system import accounts, commands, packages
from ..system.files import last_lines
from ..system.packages import Tool
from .changes import PrepareGuest, Toolchain
from .operation import Planned
from .queries import InstallScript

CLOUD_INIT = Path("/run/cloud-init")
FINISHED = (0, 2)  # Proxmox's own user data draws a deprecation warning, which makes it 2
OPTIONAL_TOOLS = (packages.CCACHE, packages.NINJA, packages.OPENSSL)


def pending_guest(host: Host, asked: PrepareGuest) -> list[Planned]:
    wait = Planned("wait for cloud-init")
    if _needs_guest_agent(host):
        return [wait, Planned(f"install {packages.GUEST_AGENT.name}")]
    has_begun = (CLOUD_INIT / "status.json").exists()
    has_ended = (CLOUD_INIT / "result.json").exists()
    return [wait] if has_begun and not has_ended else []


def apply_guest(host: Host, asked: PrepareGuest) -> None:
    if shutil.which("cloud-init"):
        host.reporter.progress("waiting for cloud-init and its package upgrade")
        waited = commands.run(["cloud-init", "status", "--wait"], timeout=3600)
        if waited.status not in FINISHED:
            ending = commands.ending(waited.status)
            host.reporter.warn(f"cloud-init {ending}: {last_lines(waited.output, 3)}")
    if _needs_guest_agent(host):
        packages.install([packages.GUEST_AGENT], allowed=True, reporter=host.reporter)
        started = commands.ask_systemd(["systemctl", "start", "qemu-guest-agent"])
        if not started.ok:
            host.reporter.warn(
                "The guest agent does not start yet. It will after the VM's next boot."
            )


def _needs_guest_agent(host: Host) -> bool:
    return host.spec.install_packages and not packages.GUEST_AGENT.present()


def pending_toolchain(host: Host, asked: Toolchain) -> list[Planned]:
    if asked.applies_the_file:
        _require_what_serving_needs(host, asked.take_over)
    else:
        host = host.as_applied()
    _require_a_root_within_reach(host)
    needed, optional = _missing_tools(host)
    to_install = [tool.name for tool in (*needed, *optional)]
    for names in _missing_drivers(host).values():
        to_install += names
    planned = [Planned(f"install {name}") for name in to_install]
    planned += [Planned(f"make the account {name}") for name in _missing_accounts(host)]
    if host.has_another_agent or not host.layout.agent.exists():
        planned.append(Planned(f"install the agent in {host.layout.root}"))
    if _has_nothing_to_protect(host, asked) and not applied.are_in_force(host.layout, host.setup):
        planned.append(Planned("store the settings on the host"))
    return planned


def apply_toolchain(host: Host, asked: Toolchain) -> None:
    host = host if asked.applies_the_file else host.as_applied()
    needed, optional = _missing_tools(host)
    if needed:
        packages.install(needed, host.spec.install_packages, host.reporter)
    for backend, names in _missing_drivers(host).items():
        drivers.install(names, backend, host.reporter, host.layout.driver_failure, boot_id())
    host.layout.driver_failure.unlink(missing_ok=True)
    for tool in optional:
        _try_to_install(host, tool)
    _make_accounts(host)
    host.install_agent()
    if _has_nothing_to_protect(host, asked):
        applied.put_in_force(host.layout, host.setup)


def _has_nothing_to_protect(host: Host, asked: Toolchain) -> bool:
    """Recovery and the watch need some settings from the start, when no timer can do harm."""
    return asked.applies_the_file and not host.state.incumbents()


def script_for_sudo(host: Host, asked: InstallScript) -> str:
    """Return what installs the missing tools, where the agent cannot for want of a password."""
    needed, optional = _missing_tools(host)
    if not needed or not host.spec.install_packages:
        return ""
    if os.geteuid() == 0 or commands.run(["sudo", "-nk", "true"]).ok:
        return ""
    return "; ".join(packages.install_script(tools) for tools in (needed, optional) if tools)


def _require_what_serving_needs(host: Host, take_over: bool) -> None:
    """Fail now, when that costs seconds and not a compile."""
    next_after(host.spec.rebuild.schedule, 0)  # which refuses a schedule that it cannot read
    for name, settings in host.spec.servers.items():
        require_port(host, name, settings, take_over)
    if host.spec.door:
        require_port_for_the_door(host, host.spec.door, take_over)
        read_certificate(host, host.spec.door.tls)


def _require_a_root_within_reach(host: Host) -> None:
    """Judge by the folders' modes, while there is no account to try with."""
    if host.setup.scope != "system" or accounts.find(accounts.SERVER_ACCOUNT):
        return
    for folder in filter(Path.exists, (host.layout.root, *host.layout.root.parents)):
        if not folder.stat().st_mode & stat.S_IXOTH:
            cause = f"The service accounts cannot reach {host.layout.root}."
            raise BadInput(cause, "Choose another `root`.")


def _try_to_install(host: Host, tool: Tool) -> None:
    try:
        packages.install([tool], host.spec.install_packages, host.reporter)
    except Failure as failure:
        host.reporter.note(f"going on without {tool.name}, which is optional. {failure.fix}")
        host.state.unavailable_tools.append(tool.name)


def _make_accounts(host: Host) -> None:
    for name in _missing_accounts(host):
        accounts.create(name)
    builder = host.build_account
    if builder is None:
        return
    os.chown(host.layout.work, builder.pw_uid, builder.pw_gid)
    if not accounts.can_read(builder, host.layout.root):
        cause = f"The service accounts cannot reach {host.layout.root}."
        raise BadInput(cause, "Choose another `root`.")


def _missing_tools(host: Host) -> tuple[list[Tool], list[Tool]]:
    """Return those that a build needs, and those that only make it better."""
    needed = []
    for wanted in from_host_file(host):
        needed += missing_for(wanted.engine)
    if any(server.wrapper[:1] == ("numactl",) for server in host.spec.servers.values()):
        needed += packages.missing([packages.NUMACTL])
    if not needed and host.setup.scope == "user":
        return [], []  # the system is left alone unless there is no way round it
    tried_before = host.state.unavailable_tools
    optional = [tool for tool in packages.missing(OPTIONAL_TOOLS) if tool.name not in tried_before]
    return list(dict.fromkeys(needed)), optional


def _missing_drivers(host: Host) -> dict[str, list[str]]:
    """Return the packages that each backend lacks."""
    backends = set()
    for name in host.spec.servers:
        engine = host.engine_of(name)
        if engine.install_driver:
            backends.add("vulkan" if host.may_race_vulkan(name) else engine.backend)
    missing = {}
    for backend in sorted(backends):
        if names := drivers.missing(backend, host.facts.gpus):
            missing[str(backend)] = names
    return missing


def _missing_accounts(host: Host) -> list[str]:
    if host.setup.scope != "system":
        return []
    names = (
        [*accounts.ACCOUNTS, accounts.DOOR_ACCOUNT]
        if host.spec.door_in_effect
        else accounts.ACCOUNTS
    )
    return [name for name in names if not accounts.find(name)]
