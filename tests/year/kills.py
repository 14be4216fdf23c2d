"""Killing the agent for real: in a forked process that ends at its Nth effect, so that no `finally` runs."""

import io
import os
import pickle
import traceback

REQUESTS_COUNTED_IN_A_ROW = 3  # or nearly every kill would land in the middle of a race


class Fuse:
    """It burns down by one for each effect that the agent has on the machine."""

    def __init__(self, effects, blow):
        self._effects_left = effects
        self._blow = blow
        self._requests_in_a_row = 0

    def burn(self, effect):
        self._requests_in_a_row = self._requests_in_a_row + 1 if effect.startswith("request") else 0
        if self._requests_in_a_row <= REQUESTS_COUNTED_IN_A_ROW:
            self._effects_left -= 1
        if self._effects_left == 0:
            self._blow(effect)


def run_until_killed(machine, work, effects):
    """Return the effect before which `work` was killed, or None if it ended first."""
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        _work_and_exit(machine, work, effects, writing)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        sent = pipe.read()
    os.waitpid(child, 0)
    assert sent, "the forked agent sent no state"
    unpickler = pickle.Unpickler(io.BytesIO(sent))
    unpickler.persistent_load = lambda _: machine
    effect, state = unpickler.load()
    vars(machine).update(state)
    return effect


def _work_and_exit(machine, work, effects, descriptor):
    def send_and_exit(effect):
        machine.fuse = None
        with os.fdopen(descriptor, "wb") as pipe:
            pickler = pickle.Pickler(pipe)
            pickler.persistent_id = lambda value: "the machine" if value is machine else None
            pickler.dump((effect, vars(machine)))
        os._exit(0)

    try:
        machine.fuse = Fuse(effects, send_and_exit)
        work()
        send_and_exit(None)
    except BaseException:
        os.write(2, traceback.format_exc().encode())
    finally:
        os._exit(1)
