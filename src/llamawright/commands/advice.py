"""The command that says what a machine can run."""

from llamawright.agent.errors import BadInput
from llamawright.agent.operations.queries import Advise
from llamawright.agent.store import codec
from llamawright.commands.frame import Frame
from llamawright.commands.targets import to_look_at
from llamawright.commands.values import model_source, quantity
from llamawright.config.loading import only_host
from llamawright.display import advice
from llamawright.steps.models import hub_token


def advise(
    frame: Frame,
    host: str | None,
    ssh: str | None,
    server: str | None,
    model: str | None,
    context: str | None,
    concurrency: str | None,
) -> None:
    if not (host or model or ssh):
        host = only_host()
    if not (host or model):
        raise BadInput(
            "Which model?", "Add --model hf:OWNER/REPO, or --host NAME for the one in its file."
        )
    with to_look_at(frame, host, ssh, scope="user") as session:
        question = Advise(
            server=server,
            model=model_source(model) if model else None,
            context=quantity(context, "--context") if context else None,
            concurrency=quantity(concurrency, "--concurrency") if concurrency else None,
            hub_token=hub_token(session),
        )
        frame.terminal.begin("advise")
        answer = session.agent.ask(question)
    frame.document.update(codec.plain(answer))
    frame.show(advice.show, answer)
