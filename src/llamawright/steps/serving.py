"""The steps from a bare host to a measured server that is kept current."""

import os
from ipaddress import ip_address

from llamawright.agent.errors import BadInput, Failure, restore_failure
from llamawright.agent.models.ollama_formats import require_stock
from llamawright.agent.notify.messages import ADD_A_NOTIFIER
from llamawright.agent.operations.changes import (
    ChangeKeys,
    Compile,
    GetModels,
    NotePredecessors,
    Rebuild,
    Serve,
    Smoke,
    StoreNotifiers,
    StoreSettings,
    Toolchain,
)
from llamawright.agent.operations.operation import texts_of
from llamawright.agent.operations.queries import CheckFit, Departed, InstallScript, TheirServers
from llamawright.agent.servers.predecessors import OF_THE_DOOR
from llamawright.agent.spec import ROLES
from llamawright.agent.spec.addresses import needs_key
from llamawright.agent.spec.answers import TheirServer
from llamawright.agent.spec.door_spec import DoorSecrets
from llamawright.config.workload import workload_files
from llamawright.remote import uploads
from llamawright.remote.record import door_key_file
from llamawright.steps.session import Session
from llamawright.steps.units import add_missing_units


def may_take_over(session: Session) -> bool:
    """Ask, once in a session, if there is such a server."""
    if session.take_over is None:
        session.take_over = _ask(session)
    return session.take_over


def _ask(session: Session) -> bool:
    theirs = session.agent.ask(TheirServers())
    if not theirs:
        return False
    questions = []
    if ollama := theirs.pop(OF_THE_DOOR, None):
        questions.append(_question_about_ollama(session, ollama))
    for name, server in theirs.items():
        if server.is_on_the_network and ip_address(session.host.servers[name].listen).is_loopback:
            cause = f"Clients on the network reach {server.title}, and could not reach `{name}`."
            raise BadInput(cause, f"Give `{name}` `listen: 0.0.0.0`, or stop your server first.")
        if needs_key(session.host.servers[name]) and not server.has_key:
            session.watcher.warn(
                f"Your server has no API key, unlike `{name}`. To keep that: `api_key: false`"
            )
        if server.lacks:
            session.watcher.warn(f"Your server might not start again: {server.lacks}.")
    if titles := " and ".join(server.title for server in theirs.values()):
        questions.append(
            f"Take over from {titles}, once the new server has passed its tests? If both do not "
            "fit in memory, yours is stopped during the tests too. Yours comes back if the new "
            "one fails."
        )
    return session.dry or session.agrees(" ".join(questions))


def _question_about_ollama(session: Session, ollama: TheirServer) -> str:
    """Say first how its clients' access would change."""
    host, warn = session.host, session.watcher.warn
    door = host.door
    assert door
    is_open = not ip_address(door.listen).is_loopback
    if ollama.is_on_the_network and not is_open:
        cause = f"Clients on the network reach {ollama.title}, and could not reach the door."
        raise BadInput(cause, "Set `door.listen: 0.0.0.0`, or stop Ollama first.")
    if is_open and not ollama.is_on_the_network:
        warn("Ollama serves only this machine, and the door will serve the network.")
    guards_a_key = any(map(needs_key, host.servers.values())) or any(
        remote.api_key for remote in door.remotes.values()
    )
    if door.keys or needs_key(door) or (guards_a_key and door.api_key is None):
        warn(
            "Ollama has no API key, unlike the door, so its clients will be refused until they "
            "send one. To do without: `door.api_key: false`"
        )
    if door.tls:
        warn("Ollama speaks plain HTTP, and the door will speak only HTTPS.")
    if ollama.lacks:
        warn(f"Ollama might not start again: {ollama.lacks}.")
    return (
        f"Stop {ollama.title} and give its port to the door, once every model has passed its "
        "tests? It comes back if the door does not start, or if you destroy the host."
    )


def may_remove(session: Session) -> bool:
    """Ask, once in a session, about the servers that the host file no longer has."""
    if session.may_remove is None:
        names = ", ".join(f"`{name}`" for name in session.agent.ask(Departed()))
        question = f"The host file no longer has {names}. Stop and remove that?"
        session.may_remove = not names or session.dry or session.agrees(question)
        if not session.may_remove:
            cause = f"The host file no longer has {names}, but that goes on serving."
            session.left_undone.append(
                Failure(cause, "To remove it, run `llamawright provision --yes`.")
            )
    return session.may_remove


def hub_token(session: Session) -> str | None:
    if session.host.hf_token:
        return session.host.hf_token.reveal("Hugging Face token")
    return os.environ.get("HF_TOKEN", "").strip() or None


def fit(session: Session) -> list[str]:
    has_models_to_get = bool(session.agent.pending(GetModels()))
    token = hub_token(session) if has_models_to_get else None
    if has_models_to_get and not session.force:
        _require_stock_uploads(session)
    session.agent.ask(CheckFit(session.provisioning, session.force, token))
    return []


def _require_stock_uploads(session: Session) -> None:
    for name, server in session.host.servers.items():
        for role in ROLES:
            for source in server.sources(role)[:1]:
                if shape := uploads.shape_of(source):
                    require_stock(shape.header, f"The {role} of `{name}`")


def models(session: Session) -> list[str]:
    if session.model_failure:
        raise session.model_failure
    planned = session.agent.pending(GetModels())
    if planned and not session.dry:
        get_models = GetModels(_takes_any_architecture(session), hub_token(session))
        session.remember()
        while to_upload := session.agent.apply(get_models):
            uploads.send(to_upload, session.agent, session.watcher)
    got, session.got_meanwhile = session.got_meanwhile, []
    return list(dict.fromkeys([*got, *texts_of(planned)]))


def _takes_any_architecture(session: Session) -> bool:
    """A rebuild goes on to a newer commit, which may have the one that this commit lacks."""
    return session.force or not session.provisioning


def toolchain(session: Session) -> list[str]:
    if not session.provisioning:
        changes = session.change(Toolchain(applies_the_file=session.applies_the_file))
        return changes + add_missing_units(session)
    # Nobody should wait out a compile to be asked, or to hear that a file or a secret is missing.
    workload_files(session.host.servers.values())
    _keys_change(session)
    changes = []
    if session.host.proxmox:
        changes += session.change(NotePredecessors())
    take_over = may_take_over(session)
    may_remove(session)
    changes += _install_with_a_password(session)
    return changes + session.change(Toolchain(take_over))


def build(session: Session) -> list[str]:
    """If `models` comes next, its work begins here. A step between them may be what it needs."""
    planned = session.agent.pending(Compile(session.restore))
    if planned and not session.dry:
        with_models = session.next_step == "models"
        if with_models:
            session.got_meanwhile = texts_of(session.agent.pending(GetModels()))
        token = hub_token(session) if session.got_meanwhile else None
        session.remember()
        change = Compile(session.restore, with_models, _takes_any_architecture(session), token)
        if failure := session.agent.apply(change):
            session.model_failure = restore_failure(failure)
    return texts_of(planned)


def serve(session: Session) -> list[str]:
    theirs = {}
    if may_take_over(session):
        if not session.dry:
            session.change(NotePredecessors())
        theirs = session.agent.ask(TheirServers())
        session.speeds_before |= {name: server.speeds for name, server in theirs.items()}
    keys = _keys_change(session)
    changes = session.change(
        Serve(
            take_over=may_take_over(session),
            may_remove=may_remove(session),
            restore=session.restore,
            consent=session.consent,
            door=keys.door,
            keys=keys.keys,
        )
    )
    changes += [f"take over from {server.title}" for server in theirs.values()]
    changes += [change for change in session.change(keys) if change not in changes]
    return changes + session.change(StoreSettings(workload_files(session.host.servers.values())))


def smoke(session: Session) -> list[str]:
    return session.change(Smoke())


def change_keys_all_the_same(session: Session, reported: Failure) -> None:
    """A key that is added or withdrawn must not wait for the rest of the host file to work."""
    try:
        for change in session.change(_keys_change(session)):
            session.watcher.note(f"done all the same: {change}")
    except Failure as failure:
        why = "" if failure.cause == reported.cause else f" {failure.cause}"
        session.watcher.warn(f"The host's API keys stay as they were.{why}")


def _keys_change(session: Session) -> ChangeKeys:
    door = session.host.door
    given = session.host.server_keys
    return ChangeKeys(
        door=door.revealed(lambda name: session.record.saved_key(door_key_file(name)))
        if door
        else DoorSecrets(),
        keys={name: key.reveal(f"key of `{name}`") for name, key in given.items()},
    )


def _install_with_a_password(session: Session) -> list[str]:
    """Install the tools that the agent cannot. It names whatever is still missing afterwards."""
    if session.dry or session.agent.setup.scope == "system":
        return []
    script = session.agent.ask(InstallScript())
    if not script or not session.shell.can_be_root:
        return []
    session.watcher.progress("installing the build tools")
    status = session.shell.run(script, as_root=True, on_line=lambda line: None)
    return ["install the build tools"] if status == 0 else []


def rebuild(session: Session) -> list[str]:
    changes = session.change(
        Rebuild(if_due=session.if_due, dry=session.dry, consent=session.consent)
    )
    verdicts = {outcome.verdict for run in session.runs for outcome in run.outcomes}
    if verdicts == {"unchanged"} and not session.if_due:  # it only looked
        changes = []
    if session.applies_the_file:
        changes += session.change(_keys_change(session))
        changes += session.change(StoreSettings())
    return changes


def notifications(session: Session) -> list[str]:
    notifiers = tuple(notifier.revealed() for notifier in session.host.notify)
    if not notifiers:
        session.watcher.warn(f"This host tells nobody when something goes wrong. {ADD_A_NOTIFIER}")
    return session.change(StoreNotifiers(notifiers))
