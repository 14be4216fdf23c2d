"""The tasks that look at machines as they are now."""

from invoke.context import Context

from llamawright.tasks.frame import command, framed


@command(cpuinfo="A saved /proc/cpuinfo, in place of a host.", engine="llama.cpp or ik_llama.cpp.")
def detect(
    context: Context,
    host: str | None = None,
    cpuinfo: str | None = None,
    engine: str | None = None,
    json: bool = False,
) -> None:
    """Show a machine's facts and the build options that follow. This machine's CPU, by default."""
    from llamawright.commands import status

    with framed(context, json) as frame:
        status.detect(frame, host, cpuinfo, engine)


@command()
def status(
    context: Context, host: str | None = None, json: bool = False, group: str | None = None
) -> None:
    """Show what each host serves. Exits 1 if a server is down or off its GPU, or cannot be seen."""
    from llamawright.commands import status, targets

    with framed(context, json) as frame:
        status.status(frame, targets.Targets(host, group))


@command()
def list(
    context: Context, host: str | None = None, json: bool = False, group: str | None = None
) -> None:
    """List a host's numbered generations, its models and its builds, with their sizes."""
    from llamawright.commands import status, targets

    with framed(context, json) as frame:
        status.list_stock(frame, targets.Targets(host, group))


@command(
    build="The last compile's output.",
    trial="What the last candidate printed while on trial.",
    agent="The agent's debug log: its commands, starts and stops, and tracebacks.",
    door="What the door's nginx has said, which is only of its own faults.",
    keeper="What the door's keeper has loaded, unloaded and failed at.",
    lines="How many lines to show.",
    follow="Go on showing new lines.",
)
def logs(
    context: Context,
    host: str | None = None,
    server: str | None = None,
    build: bool = False,
    trial: bool = False,
    lines: str = "50",
    follow: bool = False,
    json: bool = False,
    agent: bool = False,
    door: bool = False,
    keeper: bool = False,
) -> None:
    """Show the log of a server, the last compile, the last trial, the agent or the door."""
    from llamawright.commands import status

    flags = {"build": build, "trial": trial, "agent": agent, "door": door, "keeper": keeper}
    log = next((name for name, given in flags.items() if given), None)
    with framed(context, json) as frame:
        status.logs(frame, host, server, log, lines, follow)
