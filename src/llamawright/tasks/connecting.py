"""The tasks that give clients their address and key."""

from invoke.context import Context

from llamawright.tasks.frame import command, framed


@command(server="That server's own port and key, in place of the door's.")
def connect(
    context: Context, host: str | None = None, server: str | None = None, json: bool = False
) -> None:
    """Print the base URL, the key and the models' names, and ready settings for clients."""
    from llamawright.commands import connecting

    with framed(context, json) as frame:
        connecting.connect(frame, host, server)


@command(overlap="How long the old key goes on working; 0 for one that has leaked.")
def rotate_key(
    context: Context, host: str | None = None, overlap: str = "7d", json: bool = False
) -> None:
    """Give the door a new key. No request is disturbed."""
    from llamawright.commands import connecting

    with framed(context, json) as frame:
        connecting.rotate_key(frame, host, overlap)
