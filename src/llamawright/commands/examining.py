"""The commands that examine any machine: what slows it, and what it can run."""

from llamawright.agent.errors import BadInput
from llamawright.agent.operations.queries import Advise
from llamawright.agent.store import codec
from llamawright.commands.fleet import on_named
from llamawright.commands.frame import Frame
from llamawright.commands.targets import Targets, to_look_at
from llamawright.commands.values import model_source, quantity
from llamawright.config.host_file import HostFile
from llamawright.config.loading import only_host
from llamawright.config.proxmox import USUAL_TOKEN, ProxmoxSpec
from llamawright.config.reader import value_of
from llamawright.display import advice, health
from llamawright.steps.detect import diagnosis_of
from llamawright.steps.serving import hub_token


def doctor(frame: Frame, targets: Targets, ssh: str | None, local: bool) -> None:
    ways_given = [targets.are_named, ssh is not None, local]
    if ways_given.count(True) > 1 or ssh == "":
        raise BadInput("Which machine?", "Give one of --host NAME, --ssh USER@ADDRESS and --local.")
    if targets.are_named:
        on_named(frame, targets, lambda frame, host: _examine(frame, host.name, ssh=None))
    else:
        _examine(frame, host=None, ssh=ssh)


def of_the_node(
    frame: Frame,
    targets: Targets,
    names_a_machine: bool,
    api: str | None,
    token_id: str | None,
    fingerprint: str | None,
) -> None:
    if names_a_machine or targets.are_named == (api is not None):
        raise BadInput("Which Proxmox?", "Give either --host NAME --node, or --proxmox ADDRESS.")
    if api is None:
        on_named(frame, targets, lambda frame, host: _examine_guests(frame, _proxmox_of(host)))
        return
    given = {"api": api, "token_id": token_id or USUAL_TOKEN, "fingerprint": fingerprint}
    values = {key: value_of(ProxmoxSpec, key, text) for key, text in given.items() if text}
    if "api" not in values:
        raise BadInput("--proxmox is empty.", "Give the API's address.")
    _examine_guests(frame, ProxmoxSpec(**values))


def _proxmox_of(host: HostFile) -> ProxmoxSpec:
    if host.proxmox is None:
        raise BadInput(f"{host.name} has no `proxmox:` block.", "Give --proxmox ADDRESS instead.")
    return host.proxmox


def _examine_guests(frame: Frame, spec: ProxmoxSpec) -> None:
    from llamawright.proxmox import node_doctor  # slow to import

    frame.terminal.begin("doctor")
    diagnosis = node_doctor.diagnose(spec)
    frame.document.update(codec.plain(diagnosis))
    frame.show(health.diagnosis, diagnosis)


def _examine(frame: Frame, host: str | None, ssh: str | None) -> None:
    frame.terminal.begin("doctor")
    # With no scope, it looks as root where that takes no password.
    with to_look_at(frame, host, ssh, scope=None) as session:
        diagnosis = diagnosis_of(session)
    frame.document.update(codec.plain(diagnosis))
    frame.show(health.diagnosis, diagnosis, host or "")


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
