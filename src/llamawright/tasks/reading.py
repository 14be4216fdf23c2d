"""The tasks that only look."""

from invoke.context import Context

from llamawright.tasks.frame import command, framed


@command(cpuinfo="A saved /proc/cpuinfo, in place of a host.", engine="llama.cpp or ik_llama.cpp.")
def detect(
    context: Context, host: str | None = None, cpuinfo: str | None = None, engine: str | None = None, json: bool = False
) -> None:
    """Show a machine's facts, and the build options that follow from them. This machine's CPU, by default."""
    from llamawright.commands import looking

    with framed(context, json) as frame:
        looking.detect(frame, host, cpuinfo, engine)


@command()
def status(context: Context, host: str | None = None, json: bool = False, group: str | None = None) -> None:
    """Show what each host is serving. Exits 1 if a server is down or off its GPU, or a host cannot be reached."""
    from llamawright.commands import looking, targets

    with framed(context, json) as frame:
        looking.status(frame, targets.Targets(host, group))


@command(
    build="The last compile's output.",
    trial="What the last candidate printed while on trial.",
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
) -> None:
    """Show the log of a server, of the last compile or of the last trial."""
    from llamawright.commands import looking

    with framed(context, json) as frame:
        looking.logs(frame, host, server, "build" if build else "trial" if trial else None, lines, follow)


@command(lines="How many runs to show.")
def history(
    context: Context, host: str | None = None, lines: str = "20", json: bool = False, group: str | None = None
) -> None:
    """Show a host's speed over time, and each run's reason and verdict."""
    from llamawright.commands import past, targets

    with framed(context, json) as frame:
        past.history(frame, targets.Targets(host, group), lines)


@command(file="Where to write the page.")
def report(
    context: Context, host: str | None = None, group: str | None = None, file: str = "report.html", json: bool = False
) -> None:
    """Write the hosts' whole history as one HTML page, with charts."""
    from llamawright.commands import past, targets

    with framed(context, json) as frame:
        past.report(frame, targets.Targets(host, group), file)


@command(ssh="user@address of a machine that has no host file.", local="This machine, which is also the default.")
def doctor(
    context: Context,
    host: str | None = None,
    group: str | None = None,
    ssh: str | None = None,
    local: bool = False,
    json: bool = False,
) -> None:
    """List what is costing any machine's llama-server speed or safety, with the fixes. Changes nothing."""
    from llamawright.commands import doctor, targets

    with framed(context, json) as frame:
        doctor.doctor(frame, targets.Targets(host, group), ssh, local)
