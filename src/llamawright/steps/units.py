"""Rendering the systemd units from their templates."""

import shlex
from contextlib import suppress

from llamawright.agent.errors import Failure
from llamawright.agent.operations.changes import InstallUnits
from llamawright.agent.operations.operation import texts_of
from llamawright.agent.operations.queries import DescribeUnitContext
from llamawright.agent.schedule.calendar import parse_window
from llamawright.agent.services.systemd import command_line, quoted, unit_prefix
from llamawright.agent.spec import Scope, Spec
from llamawright.agent.spec.answers import UnitContext
from llamawright.agent.store.programs import CANNOT_RUN, SECOND_TRIAL, TRIALS, service_of
from llamawright.agent.system.accounts import DOOR_ACCOUNT, SERVER_ACCOUNT
from llamawright.config import templates
from llamawright.steps.session import Session

UPKEEP_UNITS = ("rebuild.service", "rebuild.timer", "check.timer", "check.path", "watch.service")
DOOR_UNITS = ("door.service", "keeper.service")


def units(session: Session) -> list[str]:
    unit_context = session.agent.ask(DescribeUnitContext())
    if not unit_context.can_sandbox:
        session.watcher.warn(
            "This container may not mount, so the units run unprivileged but see all its files. "
            "For their whole sandbox, run on its node: pct set ID --features nesting=1"
        )
    rendered = {}
    if unit_context.supervisor == "systemd":
        rendered = render(session.host, session.agent.setup.scope, unit_context)
    change = InstallUnits(rendered, session.consent)
    planned = session.agent.pending(change)
    if planned and not session.dry:
        session.remember()
        for name in session.agent.apply(change):
            cause = f"`{name}` keeps its old unit, since it always had a request open."
            session.left_undone.append(Failure(cause, "Run this again, or add --cut-requests."))
    return texts_of(planned)


def add_missing_units(session: Session) -> list[str]:
    """Give a host of an earlier release the units that today's agent relies on."""
    if not session.agent.was_sent or session.applies_the_file:  # whose playbook installs them all
        return []
    unit_context = session.agent.ask(DescribeUnitContext())
    if unit_context.supervisor != "systemd":
        return []
    rendered = render(session.host, session.agent.setup.scope, unit_context)
    needed = (*UPKEEP_UNITS, f"{SECOND_TRIAL}.service")
    upkeep = {unit: text for unit, text in rendered.items() if unit.endswith(needed)}
    return session.change(InstallUnits(upkeep, only_missing=True))


def advice_on_staying_up(unit_context: UnitContext) -> list[str]:
    if unit_context.supervisor == "background":
        agent = shlex.join(unit_context.agent_command).replace("%", r"\%")
        return [
            "No systemd is in use here, so the server is a background process. To start it at "
            "boot, and keep it watched and rebuilt, add these lines with `crontab -e` on the host:",
            f"@reboot {agent} rebuild --if-due",
            f"17 * * * * {agent} rebuild --if-due",
            f"*/5 * * * * {agent} watch",
        ]
    if not unit_context.survives_logout:
        return ["The server stops when you log out. To keep it running: loginctl enable-linger"]
    return []


def advice_on_leaving(session: Session) -> list[str]:
    """What `advice_on_staying_up` had the owner add is theirs to remove."""
    with suppress(Failure):  # the way out must work, whatever else is wrong
        if not session.owns_machine:
            unit_context = session.agent.ask(DescribeUnitContext())
            if unit_context.supervisor == "background":
                agent = unit_context.agent_command[-1]
                return [f"If you added cron lines for {agent}, remove them with `crontab -e`."]
    return []


def render(spec: Spec, scope: Scope, unit_context: UnitContext) -> dict[str, str]:
    """Return each unit's text, by its name."""
    environment = templates.environment(quoted=quoted, command_line=command_line, literal=_literal)
    prefix = unit_prefix(spec.name)
    # Owners' own copies of the templates use these names, and `slot`.
    shared = {
        "host": spec,
        "site": unit_context,
        "agent": list(unit_context.agent_command),
        "prefix": prefix,
        "system": scope == "system",
        "account": SERVER_ACCOUNT,
        "door_account": DOOR_ACCOUNT,
        "cannot_run": CANNOT_RUN,
        "window_opens": _window_opens(spec),
    }
    services = {service_of(name): server for name, server in spec.servers.items()}
    rendered = {}
    for service, server in (services | dict.fromkeys(TRIALS)).items():
        text = templates.render(
            environment, "server.service.j2", **shared, slot=service, server=server
        )
        rendered[f"{prefix}-{service}.service"] = text
    for unit in (*UPKEEP_UNITS, *DOOR_UNITS) if spec.door_in_effect else UPKEEP_UNITS:
        rendered[f"{prefix}-{unit}"] = templates.render(environment, f"{unit}.j2", **shared)
    return rendered


def _literal(text: str) -> str:
    return text.replace("%", "%%")


def _window_opens(spec: Spec) -> str | None:
    if not spec.rebuild.window:
        return None
    opens, _ = parse_window(spec.rebuild.window)
    return f"{opens:%H:%M}"
