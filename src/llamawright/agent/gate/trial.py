"""A generation running as a real server, in the production sandbox, on a private port."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from .. import codec
from ..engines import engine_named
from ..errors import Inconclusive, Unfit
from ..hardware import gpu
from ..host import Host
from ..launcher import TRIAL, TrialOrder
from ..measure.client import BadAnswer, Client, NoAnswer
from ..servers import serving
from ..state import Generation, mounts_of
from ..system.files import read_text, replace_private_file
from ..system.ports import LOOPBACK, free_port


@contextmanager
def on_trial(host: Host, generation: Generation) -> Iterator[Client]:
    """Whatever goes wrong with the server on trial comes out as `Unfit`."""
    client = Client(LOOPBACK, free_port(), serving.api_key_of(generation), generation.settings.kind)
    host.layout.log(TRIAL).unlink(missing_ok=True)  # or one that never starts would be blamed for the last one's words
    replace_private_file(host.layout.trial, codec.dumps(TrialOrder(generation, client.port)), host.server_group)
    host.supervisor.mount(TRIAL, mounts_of(generation))
    on_gpu = generation.on_gpu
    used_before = _gpu_memory_used() if on_gpu else 0
    host.reporter.progress(f"loading {generation.title} on a private port")
    try:
        pid = serving.start(host, TRIAL, client)
        if on_gpu and _gpu_memory_used() < used_before + gpu.SIGN_OF_USE and not gpu.is_used_by(pid):
            fix = "Check the GPU's driver; after an update of it, reboot."
            raise Unfit(f"The candidate fell back to the CPU.\n{serving.log_tail(host, TRIAL)}", fix)
        _read_load_log(host, generation)
        yield client
    except (serving.NotReady, NoAnswer) as error:
        fate = serving.fate(host, TRIAL)
        if host.supervisor.exit_status(TRIAL) == -signal.SIGKILL:
            raise Inconclusive(
                "The candidate was killed, most likely for want of memory.",
                "Set `gate.side_by_side: false`, or lower `context`.",
            ) from None
        if isinstance(error, serving.NotReady):
            raise Unfit(f"The candidate does not start: {error.cause}") from None
        what = f"hung: {error.cause}" if host.supervisor.pid(TRIAL) else f"crashed after loading: it {fate}"
        raise Unfit(f"The candidate {what}.\n{serving.log_tail(host, TRIAL)}") from None
    except BadAnswer as error:
        raise Unfit(f"The candidate does not work: {error.cause}") from None
    finally:
        host.supervisor.stop(TRIAL)
        host.layout.trial.unlink(missing_ok=True)


def _gpu_memory_used() -> int:
    return sum(card.memory_used for card in gpu.read_gpus())


def _read_load_log(host: Host, generation: Generation) -> None:
    log = read_text(host.layout.log(TRIAL))
    if fault := engine_named(generation.build.engine).fault_in_load_log(log, generation.build.features):
        raise Unfit(f"The candidate is slower than it should be: {fault}.")
    if "failed to mlock" in log:
        host.reporter.warn("The server could not lock the model in memory: its memlock limit is too low.")
