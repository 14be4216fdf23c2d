"""The task that shows whether a host's messages arrive."""

from invoke.context import Context

from llamawright.tasks.frame import command, framed


@command()
def notify(
    context: Context, host: str | None = None, group: str | None = None, json: bool = False
) -> None:
    """Have the host send a test message through each of its notifiers. Exits 1 if one fails."""
    from llamawright.commands import notify, targets

    with framed(context, json) as frame:
        notify.notify(frame, targets.Targets(host, group))
