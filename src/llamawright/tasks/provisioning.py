"""The tasks that change what a host serves."""

from invoke.context import Context

from llamawright.tasks.frame import command, framed


@command(
    playbook="A playbook to run in place of the host file's.",
    restore="Recreate a lost host: the commits, model checksums and API keys that this controller "
    "last saw it serve.",
    wait="If a prebuilt archive serves, end only once the host's own build has replaced it.",
)
def provision(
    context: Context,
    host: str | None = None,
    playbook: str | None = None,
    yes: bool = False,
    json: bool = False,
    force: bool = False,
    restore: bool = False,
    group: str | None = None,
    cut_requests: bool = False,
    no_way_back: bool = False,
    unmeasured_speed: bool = False,
    wait: bool = False,
) -> None:
    """Make a host serve what its host file says. With --dry, only say what that would take."""
    from llamawright.agent.host import Consent
    from llamawright.commands import provisioning, targets

    with framed(context, json) as frame:
        consent = Consent(cut_requests, no_way_back, unmeasured_speed)
        named = targets.Targets(host, group)
        provisioning.provision(frame, named, playbook, yes, force, consent, restore, wait)


@command(playbook="A playbook to follow in place of the host file's.")
def plan(
    context: Context,
    host: str | None = None,
    playbook: str | None = None,
    json: bool = False,
    group: str | None = None,
) -> None:
    """Show how a host differs from its file, and what takes a restart. Changes nothing."""
    from llamawright.commands import provisioning, targets

    with framed(context, json, dry=True) as frame:
        provisioning.plan(frame, targets.Targets(host, group), playbook)


@command(to="The number of the version to go back to, from `list`; the one before, by default.")
def rollback(
    context: Context,
    host: str | None = None,
    server: str | None = None,
    to: str | None = None,
    yes: bool = False,
    json: bool = False,
    group: str | None = None,
) -> None:
    """Go back to the previous binary, arguments and model. The timer does not undo it."""
    from llamawright.commands import provisioning, targets

    with framed(context, json) as frame:
        provisioning.rollback(frame, targets.Targets(host, group), server, to)


@command()
def gc(
    context: Context,
    host: str | None = None,
    yes: bool = False,
    json: bool = False,
    group: str | None = None,
) -> None:
    """Free disk space, keeping each server's current version and the last few before it."""
    from llamawright.commands import provisioning, targets

    with framed(context, json) as frame:
        provisioning.gc(frame, targets.Targets(host, group))


@command()
def destroy(
    context: Context, host: str | None = None, yes: bool = False, json: bool = False
) -> None:
    """Delete the VM that llamawright made; on any other host, remove only what it installed."""
    from llamawright.commands import provisioning

    with framed(context, json) as frame:
        provisioning.destroy(frame, host, yes)


@command(
    if_due="Only if a trigger says so, as the host's own timer does; silent otherwise.",
)
def rebuild(
    context: Context,
    host: str | None = None,
    if_due: bool = False,
    yes: bool = False,
    json: bool = False,
    group: str | None = None,
    force: bool = False,
    cut_requests: bool = False,
    no_way_back: bool = False,
    unmeasured_speed: bool = False,
) -> None:
    """Build the newest commit beside the running server, and serve it if it passes its tests."""
    from llamawright.agent.host import Consent
    from llamawright.commands import rebuilding, targets

    with framed(context, json, quiet=if_due) as frame:
        consent = Consent(cut_requests, no_way_back, unmeasured_speed)
        rebuilding.rebuild(frame, targets.Targets(host, group), if_due, force, consent)


@command(
    bad="The commit or tag that is at fault; the last one that was rejected, by default.",
    file="Also write the report for upstream to this file.",
)
def bisect(
    context: Context,
    host: str | None = None,
    server: str | None = None,
    bad: str | None = None,
    file: str | None = None,
    yes: bool = False,
    json: bool = False,
) -> None:
    """Find the upstream commit that made an update slow or wrong. The old build goes on serving."""
    from llamawright.commands import rebuilding

    with framed(context, json) as frame:
        rebuilding.bisect(frame, host, server, bad, file, yes)
