"""The task that says what a machine can run."""

from invoke.context import Context

from llamawright.tasks.frame import command, framed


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
    from llamawright.commands import advice

    with framed(invoke, json) as frame:
        advice.advise(frame, host, ssh, server, model, context, concurrency)
