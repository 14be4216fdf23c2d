"""The owner's direct commands: start, stop, restart, unload, rollback and cancel."""

from contextlib import suppress

from ..errors import Failure
from ..gate.policy import differ_in_choices
from ..generations.rollback import roll_back, target_of
from ..generations.runs import Recorder
from ..host import Consent, Host
from ..jobs import lock
from ..schedule import timing
from ..servers import activity, loader, transitions
from ..servers.recovery import needs_recovery
from ..servers.state import (
    is_stopped,
    is_unloaded,
    require_started,
    state_of,
)
from ..servers.takeover import can_hand_back, hand_back
from ..store.history import Run
from ..store.state import Generation
from ..system.clock import wait_until
from .changes import Cancel, Restart, Rollback, Start, Stop, Unload
from .choosing import chosen_or_all, chosen_server
from .operation import Planned


def pending_start(host: Host, asked: Start) -> list[Planned]:
    return [Planned(f"start `{name}`") for name in _to_start(host, asked)]


def apply_start(host: Host, asked: Start) -> None:
    causes = []
    for name in _to_start(host, asked):
        host.reporter.progress(f"starting `{name}`")
        try:
            transitions.set_stopped(host, name, stopped=False)
        except transitions.NotReady as failure:  # the others are still started
            causes.append(failure.cause)
    if causes:
        raise Failure(
            "\n".join(causes),
            "The host goes on trying. Run `llamawright provision` or `llamawright rollback`.",
        )


def _to_start(host: Host, asked: Start) -> list[str]:
    return [
        name for name in chosen_or_all(host, asked.server) if not state_of(host, name).is_available
    ]


def pending_stop(host: Host, asked: Stop) -> list[Planned]:
    return [Planned(f"stop `{name}`") for name in _to_stop(host, asked)]


def apply_stop(host: Host, asked: Stop) -> None:
    for name in _to_stop(host, asked):
        consent = Consent(cut_requests=True, no_way_back=asked.no_way_back)
        with transitions.ready_to_stop(host, name, consent, activity.BRIEF):
            transitions.set_stopped(host, name, stopped=True)


def _to_stop(host: Host, asked: Stop) -> list[str]:
    names = chosen_or_all(host, asked.server)
    return [name for name in names if not is_stopped(host, name)]


def pending_restart(host: Host, asked: Restart) -> list[Planned]:
    return [Planned(f"restart `{name}`") for name in _to_restart(host, asked)]


def apply_restart(host: Host, asked: Restart) -> None:
    for name in _to_restart(host, asked):
        host.reporter.progress(f"restarting `{name}`")
        if is_unloaded(host, name):
            transitions.give_up_loading(host, name)  # its next request gets a new try
            continue
        _replace(host, name, asked)
        try:
            transitions.wait_until_ready(host, name)
        except transitions.NotReady as failure:
            cause = f"The server `{name}` did not come back: {failure.cause}"
            raise Failure(
                cause,
                "The host goes on trying. Run `llamawright provision` or `llamawright rollback`.",
            ) from None


def _replace(host: Host, name: str, asked: Restart) -> None:
    consent = Consent(cut_requests=True, no_way_back=asked.no_way_back)
    with transitions.ready_to_stop(host, name, consent, 0 if asked.at_once else activity.BRIEF):
        pid = transitions.condition(host, name).pid
        if not transitions.replace_unless_held(host, name, pid):
            cause = f"The host is restarting `{name}` already."
            raise Failure(cause, "Wait for that, or run `llamawright cancel`.")


def _to_restart(host: Host, asked: Restart) -> list[str]:
    """Leave out the stopped servers, and fail if that is all of them."""
    names = chosen_or_all(host, asked.server)
    started = [name for name in names if not is_stopped(host, name)]
    if not started:
        require_started(host, names[0])
    return started


def pending_unload(host: Host, asked: Unload) -> list[Planned]:
    """One that must stay is passed over, unless it was named, or the host has no door."""
    has_a_door = any(each.settings.behind_door for each in host.state.incumbents().values())
    planned = []
    for name in chosen_or_all(host, asked.server):
        try:
            if loader.would_unload(host, name):
                planned.append(Planned(f"unload `{name}` until its next request"))
        except Failure as refusal:
            if asked.server or not has_a_door:
                raise
            host.reporter.warn(refusal.cause)
    return planned


def apply_unload(host: Host, asked: Unload) -> None:
    refusals = []
    for name in [asked.server] if asked.server else _able_to_unload(host):
        try:
            loader.unload(host, name)
        except Failure as refusal:  # the others are still unloaded
            refusals.append(refusal)
    if refusals:
        raise Failure("\n".join(refusal.cause for refusal in refusals), refusals[0].fix)


def _able_to_unload(host: Host) -> list[str]:
    names = []
    for name in host.state.incumbents():
        with suppress(Failure):
            if loader.would_unload(host, name):
                names.append(name)
    return names


def pending_rollback(host: Host, asked: Rollback) -> list[Planned]:
    name = chosen_server(host, asked.server)
    if target := _target(host, name, asked):
        is_same_model = target.model.identity == host.state.incumbents()[name].model.identity
        model = "" if is_same_model else f", with the model {target.model.name}"
        return [Planned(f"put `{name}` back on {target.title}{model}")]
    return [Planned(f"stop `{name}`, and bring back the server that it took over from")]


def apply_rollback(host: Host, asked: Rollback) -> Run:
    name = chosen_server(host, asked.server)
    return go_back(host, name, "asked for by hand", asked)


def go_back(host: Host, name: str, reason: str, asked: Rollback | None = None) -> Run:
    target = _target(host, name, asked)
    recorder = Recorder(host, "rollback", [reason])
    with recorder.attempt(name) as outcome:
        if target:
            roll_back(host, name, target, outcome)
        else:
            hand_back(host, name, outcome)
    return recorder.close()


def _target(host: Host, name: str, asked: Rollback | None) -> Generation | None:
    """Return the generation to go back to, or None where that is the user's own server."""
    generation = asked.generation if asked else None
    passing_over = 1 if asked and _replaced_its_archive(host, name) else 0
    if not generation and can_hand_back(host, name, passing_over):
        return None
    return target_of(host, name, generation)


def _replaced_its_archive(host: Host, name: str) -> bool:
    """To the owner, a prebuilt archive and the build that follows it are one change."""
    previous = host.state.servers[name].previous
    before = host.state.generations[previous[0]] if previous else None
    now = host.state.incumbents()[name]
    return bool(before and before.build.archive and not differ_in_choices(before, now))


def pending_cancel(host: Host, asked: Cancel) -> list[Planned]:
    holder = lock.holder_of(host.layout)
    if holder is None or holder.subject == "recover":
        return []
    return [Planned(f"cancel the {holder.subject} job")]


def apply_cancel(host: Host, asked: Cancel) -> None:
    if not pending_cancel(host, asked):
        return
    cancelled = lock.holder_of(host.layout)
    if cancelled and cancelled.subject == lock.OWN_BUILD:  # or the watch would begin it again
        timing.note_delay(host.layout, "rebuild", "it was cancelled, and waits for the next check")
    lock.cancel(host.layout)
    host.reporter.progress("putting the servers back")

    def is_over() -> bool:
        if holder := lock.holder_of(host.layout):
            return holder != cancelled and holder.subject != "recover"
        return not needs_recovery(Host(host.layout, host.setup, host.reporter, needs_state=False))

    if not wait_until(is_over, host.spec.gate.load_timeout):
        raise Failure(
            "The job was cancelled, but its servers are not back yet.", "See `llamawright status`."
        )
