"""The two sides of a trial: a generation on a private port, and an incumbent that works."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..engines import engine_named
from ..errors import Failure, Inconclusive, Unfit
from ..hardware import gpu
from ..host import Host
from ..measure.client import BadAnswer, Client, KeyRefused, NoAnswer
from ..servers import activity, serving, transitions, trials
from ..servers.state import ServerState, state_of
from ..servers.transitions import NotReady
from ..services.supervisor import is_alive
from ..spec.addresses import LOOPBACK, Address
from ..store.programs import TRIAL, features_lost, service_of
from ..store.state import Generation
from ..system.files import read_text
from ..system.load import Bystanders
from ..system.ports import free_port
from ..system.processes import is_working

PATIENCE_SECONDS = 3


@contextmanager
def on_trial(host: Host, generation: Generation, service: str = TRIAL) -> Iterator[Client]:
    """Run the generation for the block. Whatever goes wrong with it comes out as a verdict."""
    client = serving.client_at(Address(LOOPBACK, free_port()), generation)
    gpu_memory_before = _gpu_memory_used() if generation.on_gpu else 0
    host.reporter.progress(f"loading {generation.title} on a private port")
    try:
        pid = trials.start_trial(host, generation, client, service)
        if generation.on_gpu:
            _require_gpu_in_use(host, service, pid, gpu_memory_before)
        _read_load_log(host, service, generation)
        bystanders = Bystanders([pid, *serving.pids(host)])
        yield client
        generation.gate_speeds_busy = bystanders.disturbed()
    except (NotReady, NoAnswer) as error:
        raise verdict_on_silence(host, service, error) from None
    except BadAnswer as error:
        raise Unfit(f"The new version does not work: {error.cause}") from None
    finally:
        trials.stop_trial(host, service)


def verdict_on_silence(host: Host, service: str, error: NotReady | NoAnswer) -> Failure:
    fate = serving.fate(host, service)
    if host.supervisor.exit_status(service) == -signal.SIGKILL:
        return Inconclusive(
            "The new version was killed, most likely for want of memory.",
            "Set `gate.side_by_side: false`, or lower `context`.",
        )
    if isinstance(error, NotReady):
        return Unfit(f"The new version does not start: {error.cause}")
    last_words = serving.log_tail(host, service)
    if host.supervisor.pid(service):
        return Unfit(f"The new version hung: {error.cause}.", log=last_words)
    return Unfit(f"The new version crashed after loading: it {fate}.", log=last_words)


def _require_gpu_in_use(host: Host, service: str, pid: int, memory_before: int) -> None:
    if _gpu_memory_used() < memory_before + gpu.SIGN_OF_USE and not gpu.is_used_by(pid):
        raise Unfit(
            "The new version fell back to the CPU.",
            "Check the GPU's driver; after an update of it, reboot.",
            serving.log_tail(host, service),
        )


def _gpu_memory_used() -> int:
    return sum(card.memory_used + card.borrowed for card in gpu.read_gpus())


def _read_load_log(host: Host, service: str, generation: Generation) -> None:
    """Look for trouble that an engine tells of only in its log."""
    text = read_text(host.layout.log(service))
    engine = engine_named(generation.build.engine)
    if fault := engine.fault_in_load_log(text, generation.build.features):
        raise Unfit(f"The new version is slower than it should be: {fault}.")
    if "failed to mlock" in text:
        host.reporter.warn(
            "The server could not lock the model in memory: its memlock limit is too low."
        )


def working_client(host: Host, name: str, needed_for_a_race: bool) -> Client | None:
    """Return a client of the incumbent, or None if it no longer works.

    A new build is not excused its race by one crash or hang, so the incumbent gets another start.
    Nor is it by an incumbent that runs and fails, which is `Inconclusive`.
    """
    incumbent = host.state.incumbents()[name]
    if features_lost(incumbent.build):  # its launcher, about to refuse, would look like a load
        return None
    client = serving.client_of(incumbent)
    starts = 2 if needed_for_a_race else 1
    for _ in range(starts):
        pid = None
        try:
            pid = transitions.revive(host, name)
            _prove_patiently(client)
            return client
        except KeyRefused:
            cause = "The server refuses the key in its key file."
            raise Inconclusive(cause, "Run `llamawright restart` to load the key.") from None
        except transitions.NotReady as failure:
            if needed_for_a_race:
                _stop_if_hung(host, name, failure)
        except Failure as failure:
            if needed_for_a_race and pid and is_alive(pid):
                raise _no_race(failure) from None
    return None


def _stop_if_hung(host: Host, name: str, failure: Failure) -> None:
    """Stop a server that never became ready, unless it is silent for being hard at work."""
    pid = host.supervisor.pid(service_of(name))
    if pid is None:
        return
    if is_working(pid) and state_of(host, name) is not ServerState.FAILING:
        raise _no_race(failure) from None
    transitions.pause(host, [name])


def _no_race(failure: Failure) -> Inconclusive:
    return Inconclusive(
        "The old version is running, but does not answer, so no speed can be compared: "
        f"{failure.cause}",
        "It will be tried again. If the server goes on failing, run `llamawright restart` or "
        "`llamawright rollback`.",
    )


def _prove_patiently(client: Client) -> None:
    """Have the server answer one request, unless it is busy with another. Errors may pass."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not activity.is_busy(client):
        try:
            client.prove()
            return
        except (NoAnswer, BadAnswer):
            if time.monotonic() > deadline:
                raise
        time.sleep(0.5)
