"""The task that says what a machine can run."""

from invoke.context import Context

from llamawright.agent import codec
from llamawright.agent.errors import BadInput
from llamawright.agent.generations.advice import Advice
from llamawright.agent.request import Arguments
from llamawright.display import advice
from llamawright.steps.models import hub_token
from llamawright.tasks.frame import command, framed, model_source, named_or_passing, quantity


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
    """Show which of a repository's quantisations fit, and how fast they would be. It downloads only headers."""
    with framed(invoke, json) as frame:
        if not (host or model):
            raise BadInput("Which model?", "Add --model hf:OWNER/REPO, or --host NAME for the one in its file.")
        with named_or_passing(frame, host, ssh) as session:
            arguments = Arguments(
                server=server,
                other_models=(model_source(model),) if model else (),
                context=quantity(context, "--context") if context else None,
                concurrency=quantity(concurrency, "--concurrency") if concurrency else None,
                hf_token=hub_token(session),
            )
            frame.terminal.begin("advise")
            found = session.agent.ask("advise", Advice, arguments)
        frame.document.update(codec.plain(found))
        frame.show(advice.show, found)
