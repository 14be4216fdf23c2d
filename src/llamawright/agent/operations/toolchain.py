"""Making the host ready: tools, accounts, folders, the agent, and the settings that it works from."""

import os

from .. import archive, codec
from ..builds.tools import missing_for
from ..candidates.candidate import from_host_file
from ..errors import BadInput, Failure
from ..hardware import drivers
from ..host import Host
from ..servers.ports import require_port
from ..system import accounts, commands, packages
from ..system.files import read_text, replace_file
from ..system.packages import Tool
from ..upkeep.calendar import next_after

WELCOME_TOOLS = (packages.CCACHE, packages.NINJA, packages.OPENSSL)


def pending(host: Host) -> list[str]:
    # Found now, these cost seconds and not a compile.
    next_after(host.spec.rebuild.schedule, 0)
    for name, settings in host.spec.servers.items():
        require_port(host, name, settings, host.arguments.take_over)
        if settings.idle_unload:
            host.supervisor.require_socket_activation()
    needed, welcome = _missing_tools(host)
    changes = [f"install {tool.name}" for tool in (*needed, *welcome)]
    changes += [f"install {name}" for names in _missing_drivers(host).values() for name in names]
    changes += [f"make the account {name}" for name in _missing_accounts(host)]
    if not archive.is_current(host.layout.agent):
        changes.append(f"install the agent in {host.layout.root}")
    if read_text(host.layout.setup) != codec.dumps(host.setup, indent=1):
        changes.append("store the settings on the host")
    return changes


def apply(host: Host) -> None:
    needed, welcome = _missing_tools(host)
    if needed:
        packages.install(needed, host.spec.install_packages, host.reporter)
    for backend, names in _missing_drivers(host).items():
        drivers.install(names, backend, host.reporter)
    for tool in welcome:
        try:
            packages.install([tool], host.spec.install_packages, host.reporter)
        except Failure as failure:
            host.reporter.note(f"going on without {tool.name}, which is optional. {failure.fix}")
            host.state.unavailable_tools.append(tool.name)
    for name in _missing_accounts(host):
        accounts.create(name)
    if builder := host.build_account:
        os.chown(host.layout.work, builder.pw_uid, builder.pw_gid)
        if not accounts.can_read(builder, host.layout.root):
            raise BadInput(
                f"The service accounts cannot reach {host.layout.root}.", "Choose another `root`."
            )
    replace_file(host.layout.agent, archive.with_bytecode(host.layout.agent))
    replace_file(host.layout.setup, codec.dumps(host.setup, indent=1), 0o600)
    host.save()


def script_for_sudo(host: Host) -> str:
    """What installs the missing tools, where the agent cannot because sudo wants a password."""
    needed, welcome = _missing_tools(host)
    if (
        not (needed and host.spec.install_packages)
        or os.geteuid() == 0
        or commands.run(["sudo", "-nk", "true"]).ok
    ):
        return ""
    return "; ".join(packages.install_script(tools) for tools in (needed, welcome) if tools)


def _missing_tools(host: Host) -> tuple[list[Tool], list[Tool]]:
    """Those that a build needs, and those that only make it better."""
    needed = list(
        dict.fromkeys(
            tool for wanted in from_host_file(host) for tool in missing_for(wanted.engine)
        )
    )
    needed += packages.missing(
        [packages.NUMACTL] * any(s.wrapper[:1] == ("numactl",) for s in host.spec.servers.values())
    )
    # In user scope the system is left alone unless there is no way round it.
    welcome = packages.missing(WELCOME_TOOLS) if needed or host.setup.scope == "system" else []
    return needed, [tool for tool in welcome if tool.name not in host.state.unavailable_tools]


def _missing_drivers(host: Host) -> dict[str, list[str]]:
    """By backend."""
    backends = {
        engine.backend for engine in map(host.engine_of, host.spec.servers) if engine.install_driver
    }
    return {
        backend: names
        for backend in sorted(backends)
        if (names := drivers.missing(backend, host.facts.gpus))
    }


def _missing_accounts(host: Host) -> list[str]:
    return [
        name
        for name in accounts.ACCOUNTS
        if host.setup.scope == "system" and not accounts.find(name)
    ]
