"""The task that a stranger runs first."""

from invoke.context import Context

from llamawright.tasks.frame import command, framed


@command(
    ssh="user@address of a machine that has no host file.",
    local="This machine, which is also the default.",
)
def doctor(
    context: Context,
    host: str | None = None,
    group: str | None = None,
    ssh: str | None = None,
    local: bool = False,
    json: bool = False,
) -> None:
    """List what costs any machine's llama-server speed or safety, with fixes. Changes nothing."""
    from llamawright.commands import doctor, targets

    with framed(context, json) as frame:
        doctor.doctor(frame, targets.Targets(host, group), ssh, local)
