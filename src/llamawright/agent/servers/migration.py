"""Bringing a host of format 1 up to date, where more than its stored fields must change."""

import re
from dataclasses import replace

from ..host import Host
from ..services.systemd import Systemd
from ..store.programs import service_of
from ..system.files import read_text, replace_file
from . import activity, transitions

PROXY_HOOK = re.compile(r'^ExecStartPre=.*"before-start".*\n', re.MULTILINE)


def remove_idle_proxies(host: Host) -> None:
    """With no door, systemd's proxy held an idle server's port, by verbs that the agent has lost.

    Such a server now takes its own port and stays loaded, until `provision` gives it a door.
    """
    systemd = host.supervisor
    if not isinstance(systemd, Systemd):
        return
    for name in host.state.incumbents():
        unit = systemd.folder / systemd.unit(service_of(name))
        if PROXY_HOOK.search(read_text(unit)):
            replace_file(unit, PROXY_HOOK.sub("", read_text(unit)))
            systemd.reload()
    for name in host.state.behind_idle_proxies():
        with transitions.ready_to_stop(host, name, transitions.IN_ANY_CASE, activity.BRIEF):
            for kind in ("socket", "service"):
                systemd.remove_unit(systemd.unit(f"proxy-{service_of(name)}", kind))
            incumbent = host.state.incumbents()[name]
            incumbent.settings = replace(incumbent.settings, idle_unload=None)
            incumbent.key = ""
            transitions.pause(host, [name])
            transitions.repay(host, name)
