"""The tasks for a running host: its servers and jobs, its clients' keys and its messages."""

from invoke.context import Context

from llamawright.tasks.frame import command, framed

ONE_OR_ALL = "Which server; all of the host's, by default."
WHICH_KEY = "The name of one of `door.keys`; the first, by default."
FORCE = "Go ahead even if it might not start again."


@command(server=ONE_OR_ALL)
def start(
    context: Context,
    host: str | None = None,
    server: str | None = None,
    yes: bool = False,
    json: bool = False,
    group: str | None = None,
) -> None:
    """Start servers that are stopped, and wait until they answer."""
    from llamawright.commands import control, targets

    with framed(context, json) as frame:
        control.start(frame, targets.Targets(host, group), server)


@command(server=ONE_OR_ALL, force=FORCE)
def stop(
    context: Context,
    host: str | None = None,
    server: str | None = None,
    force: bool = False,
    yes: bool = False,
    json: bool = False,
    group: str | None = None,
) -> None:
    """Stop servers. They stay stopped, through reboots and checks, until start."""
    from llamawright.commands import control, targets

    with framed(context, json) as frame:
        control.stop(frame, targets.Targets(host, group), server, force)


@command(server=ONE_OR_ALL, force=FORCE, cut_requests="Do not wait for open requests to end.")
def restart(
    context: Context,
    host: str | None = None,
    server: str | None = None,
    force: bool = False,
    yes: bool = False,
    json: bool = False,
    group: str | None = None,
    cut_requests: bool = False,
) -> None:
    """Restart servers, and wait until they answer. Open requests get 30 s to end."""
    from llamawright.commands import control, targets

    with framed(context, json) as frame:
        control.restart(frame, targets.Targets(host, group), server, force, cut_requests)


@command(server=ONE_OR_ALL)
def unload(
    context: Context,
    host: str | None = None,
    server: str | None = None,
    yes: bool = False,
    json: bool = False,
    group: str | None = None,
) -> None:
    """Free a model's memory now. The next request loads it again, which takes a door."""
    from llamawright.commands import control, targets

    with framed(context, json) as frame:
        control.unload(frame, targets.Targets(host, group), server)


@command(
    server="A server, or any other name that clients ask for; the first chat model, by default.",
    model="The same as --server.",
    message="Print the answer to this, and to any text that is piped in, and end.",
    system="A system prompt.",
    key=WHICH_KEY,
    max_tokens="The most tokens in an answer.",
)
def chat(
    context: Context,
    host: str | None = None,
    server: str | None = None,
    model: str | None = None,
    message: str | None = None,
    system: str | None = None,
    key: str | None = None,
    max_tokens: str | None = None,
    json: bool = False,
) -> None:
    """Chat with a model in the terminal. With no --message, each line is a turn."""
    from llamawright.commands import chat

    with framed(context, json) as frame:
        chat.chat(frame, host, model or server, message, system, key, max_tokens)


@command()
def cancel(
    context: Context,
    host: str | None = None,
    yes: bool = False,
    json: bool = False,
    group: str | None = None,
) -> None:
    """End the job that is running on a host, and put back any server that it had stopped."""
    from llamawright.commands import control, targets

    with framed(context, json) as frame:
        control.cancel(frame, targets.Targets(host, group))


@command()
def recover(
    context: Context, host: str | None = None, yes: bool = False, json: bool = False
) -> None:
    """Restore a host's damaged state from its copy or, if both are lost, start afresh."""
    from llamawright.commands import control

    with framed(context, json) as frame:
        control.recover(frame, host, yes)


@command(server="That server's own port and key, in place of the door's.", key=WHICH_KEY)
def connect(
    context: Context,
    host: str | None = None,
    server: str | None = None,
    json: bool = False,
    key: str | None = None,
) -> None:
    """Print the base URL, the key, what each model can do, and ready settings for clients."""
    from llamawright.commands import control

    with framed(context, json) as frame:
        control.connect(frame, host, server, key)


@command(overlap="How long the old key goes on working; 0 for one that has leaked.", key=WHICH_KEY)
def rotate_key(
    context: Context,
    host: str | None = None,
    overlap: str = "7d",
    json: bool = False,
    key: str | None = None,
) -> None:
    """Give the door a new key. No request is disturbed."""
    from llamawright.commands import control

    with framed(context, json) as frame:
        control.rotate_key(frame, host, overlap, key)


@command()
def notify(
    context: Context, host: str | None = None, group: str | None = None, json: bool = False
) -> None:
    """Have the host send a test message through each of its notifiers. Exits 1 if one fails."""
    from llamawright.commands import control, targets

    with framed(context, json) as frame:
        control.notify(frame, targets.Targets(host, group))


@command(days="How many days to add up.", last="List this many recent requests too.")
def usage(
    context: Context, host: str | None = None, days: str = "30", last: str = "0", json: bool = False
) -> None:
    """Show the door's requests and tokens by key, model and day, and why a slow one was slow."""
    from llamawright.commands import status

    with framed(context, json) as frame:
        status.usage(frame, host, days, last)
