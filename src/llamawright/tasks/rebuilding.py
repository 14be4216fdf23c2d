"""The tasks that move a host to a newer commit."""

from invoke.context import Context

from llamawright.tasks.frame import command, framed


@command(
    if_due="Only if a trigger says so, as the host's own timer does; silent otherwise.",
    yes="Cut the requests of a server that is never idle.",
    force="Also stop a server that might not start again, and accept a build whose speed could not "
    "be compared.",
)
def rebuild(
    context: Context,
    host: str | None = None,
    if_due: bool = False,
    yes: bool = False,
    json: bool = False,
    group: str | None = None,
    force: bool = False,
) -> None:
    """Build the newest commit beside the running server, and serve it if it passes the gate."""
    from llamawright.commands import rebuilding, targets

    with framed(context, json, quiet=if_due) as frame:
        rebuilding.rebuild(frame, targets.Targets(host, group), if_due, yes, force)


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
    """Find the upstream commit that made a candidate slow or wrong, while the incumbent serves."""
    from llamawright.commands import rebuilding

    with framed(context, json) as frame:
        rebuilding.bisect(frame, host, server, bad, file, yes)
