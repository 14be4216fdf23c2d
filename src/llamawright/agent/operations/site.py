"""How the host runs things, which the unit templates need."""

import os
import pwd
from pathlib import Path

from ..hardware import container
from ..host import Host
from ..spec import ServerSpec
from ..spec.addresses import addresses_of
from ..spec.answers import Site
from ..store.programs import slot_of
from ..store.state import Server
from ..system import archive, commands
from .devices import device_groups
from .queries import DescribeSite

FIRST_UNPRIVILEGED_PORT = 1024
SANDBOX = ("ProtectSystem=strict", "BindReadOnlyPaths=/usr", "ProtectProc=invisible")
NAMESPACE_FAILED = 226  # systemd's exit status


def site(host: Host, asked: DescribeSite) -> Site:
    privileged = []
    unloading = []
    for name in host.spec.servers:
        possible = _possible_settings(host, name)
        lowest_port = min(addresses_of(settings).public.port for settings in possible)
        if lowest_port < FIRST_UNPRIVILEGED_PORT:
            privileged.append(slot_of(name))
        if any(_may_need_a_proxy(host, settings) for settings in possible):
            unloading.append(slot_of(name))
    engines = [host.engine_of(name) for name in host.spec.servers]
    engines += [generation.engine for generation in host.state.generations.values()]
    may_race_on_a_gpu = any(host.may_race_vulkan(name) for name in host.spec.servers)
    return Site(
        root=str(host.layout.root),
        agent_command=tuple(archive.command(host.layout.agent)),
        supervisor=host.supervisor_name,
        survives_logout=_survives_logout(host),
        privileged_ports=tuple(privileged),
        unloading=tuple(unloading),
        has_gpu=may_race_on_a_gpu or any(engine.backend != "cpu" for engine in engines),
        device_groups=tuple(group.gr_name for group in device_groups()),
        can_sandbox=_can_sandbox(host),
    )


def _can_sandbox(host: Host) -> bool:
    """Try it. In a container without nesting, systemd fails the unit or silently goes without."""
    has_a_sandbox = host.setup.scope == "system" and host.supervisor_name == "systemd"
    if not (has_a_sandbox and container.manager()):
        return True
    properties = [f"--property={line}" for line in SANDBOX]
    check = ["sh", "-c", f"test ! -w /etc || exit {NAMESPACE_FAILED}"]
    tried = commands.run(["systemd-run", "--quiet", "--wait", "--collect", *properties, *check])
    return tried.status != NAMESPACE_FAILED


def _possible_settings(host: Host, name: str) -> list[ServerSpec]:
    """Return the host file's settings, and those that a rollback could bring back."""
    server = host.state.servers.get(name, Server())
    kept = [number for number in (server.current, *server.previous) if number]
    asked = host.spec.servers_as_placed()[name]
    return [asked, *(host.state.generations[number].settings for number in kept)]


def _may_need_a_proxy(host: Host, settings: ServerSpec) -> bool:
    stays_behind_the_door = settings.behind_door and host.spec.door is not None
    return bool(settings.idle_unload) and not stays_behind_the_door


def _survives_logout(host: Host) -> bool:
    if host.setup.scope == "system" or host.supervisor_name != "systemd":
        return True
    user = pwd.getpwuid(os.geteuid()).pw_name
    return Path("/var/lib/systemd/linger", user).exists()
