"""Ports for tests that run side by side."""

import contextlib
import random
import socket

PORTS = range(10000, 20000)  # below those that Linux hands out, and those behind a door

_claims = contextlib.ExitStack()  # held until this process ends


def free_port() -> int:
    """A port that stays free: the kernel gives it to no connection, and no other test process picks it."""
    for port in random.SystemRandom().sample(PORTS, 100):
        with contextlib.suppress(OSError), contextlib.ExitStack() as claiming, socket.socket() as probe:
            claiming.enter_context(socket.socket(socket.AF_UNIX)).bind(f"\0llamawright-lab-port-{port}")
            probe.bind(("127.0.0.1", port))
            _claims.push(claiming.pop_all())
            return port
    raise RuntimeError("no port is free")
