"""The tasks that look at machines, as they are now and as they have been."""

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
    """List the versions of a host's servers, its models and its builds, with their sizes."""
    from llamawright.commands import status, targets

    with framed(context, json) as frame:
        status.list_stock(frame, targets.Targets(host, group))


@command(
    build="The last compile's output.",
    trial="What the last new version printed while it was tested.",
    agent="The agent's debug log: its commands, starts and stops, and tracebacks.",
    door="The door's own faults. It logs no request.",
    loader="What the door's loader has loaded, unloaded and failed at.",
    keeper="The same as --loader.",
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
    loader: bool = False,
) -> None:
    """Show the log of a server, the last compile, the last trial, the agent or the door."""
    from llamawright.commands import status

    flags = {"build": build, "trial": trial, "agent": agent, "door": door}
    flags["keeper"] = loader or keeper
    log = next((name for name, given in flags.items() if given), None)
    with framed(context, json) as frame:
        status.logs(frame, host, server, log, lines, follow)


@command(
    ssh="user@address of a machine that has no host file.",
    local="This machine, which is also the default.",
    node="With --host: look through its Proxmox API at what slows each VM and container.",
    proxmox="Do that with no host file, at this address. The token's secret is read from "
    "$PROXMOX_TOKEN_SECRET.",
    token_id="With --proxmox: the API token, USER@REALM!NAME.",
    fingerprint="With --proxmox: the SHA-256 fingerprint of the API's certificate.",
)
def doctor(
    context: Context,
    host: str | None = None,
    group: str | None = None,
    ssh: str | None = None,
    local: bool = False,
    json: bool = False,
    node: bool = False,
    proxmox: str | None = None,
    token_id: str | None = None,
    fingerprint: str | None = None,
) -> None:
    """List what costs any machine's llama-server speed or safety, with fixes. Changes nothing."""
    from llamawright.commands import examining, targets

    with framed(context, json) as frame:
        named = targets.Targets(host, group)
        if node or proxmox is not None:
            is_mixed = bool(ssh or local)
            examining.of_the_node(frame, named, is_mixed, proxmox, token_id, fingerprint)
        else:
            examining.doctor(frame, named, ssh, local)


@command(
    host="A host whose memory and server to go by. This machine, by default.",
    ssh="user@address of a machine that has no host file.",
    model="hf:OWNER/REPO, a URL or a path on the host. The server's own, by default.",
    context="Tokens of context.",
    concurrency="How many requests will come at once.",
)
def advise(
    invoke: Context,
    host: str | None = None,
    ssh: str | None = None,
    server: str | None = None,
    model: str | None = None,
    context: str | None = None,
    concurrency: str | None = None,
    json: bool = False,
) -> None:
    """Show which of a repository's quantisations fit, and their speed. Fetches only headers."""
    from llamawright.commands import examining

    with framed(invoke, json) as frame:
        examining.advise(frame, host, ssh, server, model, context, concurrency)


@command(lines="How many runs to show.")
def history(
    context: Context,
    host: str | None = None,
    lines: str = "20",
    json: bool = False,
    group: str | None = None,
) -> None:
    """Show a host's runs and alerts in one timeline, and its speed over time."""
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
