"""Changing what a server runs, and undoing whatever a dead run left half done."""

import time

from ..errors import Failure, Unfit
from ..history import Outcome
from ..host import Host
from ..launcher import TRIAL, slot_of
from ..spec import ServerSpec
from ..state import Generation, Server, Switch, boot_id, mounts_of
from ..system.ports import why_unavailable
from . import predecessors, serving


def holders_of_port(host: Host, name: str, settings: ServerSpec) -> list[str]:
    """The server itself, and any that has left the host file but still has its port."""
    return [
        other
        for other, generation in host.state.incumbents().items()
        if (other == name or other not in host.spec.servers) and generation.settings.port == settings.port
    ]


def require_port(host: Host, name: str, settings: ServerSpec) -> None:
    if host.arguments.take_over and predecessors.holder_of(settings.port):
        return
    if any(serving.is_available(host, other) for other in holders_of_port(host, name, settings)):
        return
    if reason := why_unavailable(settings.listen, settings.port):
        raise Failure(
            f"The server `{name}` cannot listen on {settings.listen}, port {settings.port}: {reason}.",
            "To take over from the llama-server there, run provision with --yes."
            if predecessors.holder_of(settings.port)
            else "Stop what is using the port, or change `port` or `listen`.",
        )


def switch(host: Host, name: str, generation: Generation, outcome: Outcome) -> None:
    """On return it is serving and has answered, and the caller saves the state. On failure the incumbent is."""
    state, slot = host.state, slot_of(name)
    require_port(host, name, generation.settings)
    server = state.servers.setdefault(name, Server())
    state.generations[generation.id] = generation
    host.supervisor.mount(slot, mounts_of(*state.generations.values()))
    making_way = {name, *holders_of_port(host, name, generation.settings)}
    was_running = serving.is_running(host, name)
    client = serving.client_of(generation)
    host.reporter.progress(f"switching to {generation.title}")
    stopped = time.monotonic()
    try:
        server.switch = Switch(generation.id, boot_id())
        for other in making_way:
            state.servers[other].paused = True
            state.servers[other].start_failed = False
        host.save()
        for other in making_way:
            host.supervisor.stop(slot_of(other))
            if other != name:
                host.supervisor.remove_proxy(slot_of(other))
        serving.clear_the_port(host, generation)
        loading = time.monotonic()
        serving.start(host, slot, client)
        generation.load_seconds = time.monotonic() - loading
        back = time.monotonic()
        serving.public_client_of(generation).prove()
    except (Failure, OSError) as error:
        outcome.warnings += [failure.cause for failure in recover(host).values()]
        outcome.downtime += (time.monotonic() - stopped) * was_running
        if isinstance(error, OSError):
            raise
        raise Unfit(f"{generation.title.capitalize()} failed in service, and was taken out: {error.cause}") from None
    outcome.downtime += (back - stopped) * was_running
    for other in making_way:
        state.servers[other].paused = False
    server.current, server.switch = generation.id, None


def departed(host: Host) -> list[str]:
    return [name for name in host.state.servers if name not in host.spec.servers]


def retire_departed(host: Host) -> None:
    for name in departed(host):
        host.supervisor.forget(slot_of(name))
        del host.state.servers[name]


def recover(host: Host) -> dict[str, Failure]:
    """Safe at any time under the host's lock. Returns why each server that did not come back did not."""
    failures: dict[str, Failure] = {}
    if host.layout.trial.exists():
        host.supervisor.stop(TRIAL)
        host.layout.trial.unlink()
    for name, server in host.state.servers.items():
        if server.switch:
            if server.switch.boot == boot_id():
                host.supervisor.stop(slot_of(name))
                if not server.current:
                    host.supervisor.remove_proxy(slot_of(name))
            server.switch = None
            host.save()
    for name, server in host.state.servers.items():
        if server.paused and not server.start_failed:
            host.reporter.progress("bringing the incumbent back")
            try:
                if server.current:
                    serving.revive(host, name)
                server.paused = False
            except serving.NotReady as failure:  # it may be the very reason for the rebuild
                host.reporter.warn(failure.cause)
                failures[name] = failure
                server.start_failed = True
            host.save()
    for name in predecessors.owed(host):
        host.supervisor.stop(slot_of(name))
        host.supervisor.remove_proxy(slot_of(name))
        predecessors.bring_back(host, name)
    return failures


def needs_recovery(host: Host) -> bool:
    unfinished = any(each.switch or (each.paused and not each.start_failed) for each in host.state.servers.values())
    return unfinished or bool(host.state.open_run or host.layout.trial.exists() or predecessors.owed(host))
