"""The tasks that tell what has happened on hosts."""

from invoke.context import Context

from llamawright.tasks.frame import command, framed


@command(lines="How many runs to show.")
def history(
    context: Context,
    host: str | None = None,
    lines: str = "20",
    json: bool = False,
    group: str | None = None,
) -> None:
    """Show a host's speed over time, and each run's reason and verdict."""
    from llamawright.commands import history, targets

    with framed(context, json) as frame:
        history.history(frame, targets.Targets(host, group), lines)


@command(file="Where to write the page.")
def report(
    context: Context,
    host: str | None = None,
    group: str | None = None,
    file: str = "report.html",
    json: bool = False,
) -> None:
    """Write the hosts' whole history as one HTML page, with charts."""
    from llamawright.commands import history, targets

    with framed(context, json) as frame:
        history.report(frame, targets.Targets(host, group), file)
