"""Rendering the systemd units from their templates."""

import shlex

from llamawright.agent.answers import Site
from llamawright.agent.launcher import CANNOT_RUN, TRIAL, slot_of
from llamawright.agent.request import Arguments
from llamawright.agent.services.systemd import command_line, quoted, unit_prefix
from llamawright.agent.spec import Scope, Spec
from llamawright.agent.system.accounts import SERVER_ACCOUNT
from llamawright.agent.upkeep.calendar import parse_window
from llamawright.config import templates
from llamawright.steps.session import Session

UPKEEP_UNITS = ("rebuild.service", "rebuild.timer", "check.timer", "check.path")


def units(session: Session) -> list[str]:
    site = session.agent.ask("site", Site)
    if site.supervisor != "systemd":
        return []
    return session.change("units", Arguments(units=render(session.host, session.agent.setup.scope, site)))


def advice_on_staying_up(site: Site) -> list[str]:
    if site.supervisor == "background":
        check = shlex.join([*site.agent_command, "rebuild", "--if-due"]).replace("%", r"\%")
        return [
            "No systemd is in use here, so the server is a background process. To start it at boot and keep it "
            "rebuilt, add these lines with `crontab -e` on the host:",
            f"@reboot {check}",
            f"17 * * * * {check}",
        ]
    if not site.survives_logout:
        return ["The server stops when you log out. To keep it running: loginctl enable-linger"]
    return []


def render(spec: Spec, scope: Scope, site: Site) -> dict[str, str]:
    environment = templates.environment(
        quoted=quoted, command_line=command_line, literal=lambda text: text.replace("%", "%%")
    )
    prefix = unit_prefix(spec.name)
    shared = {
        "host": spec,
        "site": site,
        "agent": list(site.agent_command),
        "prefix": prefix,
        "system": scope == "system",
        "account": SERVER_ACCOUNT,
        "cannot_run": CANNOT_RUN,
        "window_opens": f"{parse_window(spec.rebuild.window)[0]:%H:%M}" if spec.rebuild.window else None,
    }
    slots = {slot_of(name): server for name, server in spec.servers.items()} | {TRIAL: None}
    wanted = [(f"{slot}.service", "server.service", {"slot": slot, "server": each}) for slot, each in slots.items()]
    return {
        f"{prefix}-{unit}": templates.render(environment, f"{template}.j2", **shared, **own)
        for unit, template, own in [*wanted, *((name, name, {}) for name in UPKEEP_UNITS)]
    }
