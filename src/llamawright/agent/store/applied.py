"""The settings that are in force: those of the last host file that was applied with success.

The timers and the watch use no others.
"""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..errors import Failure
from ..spec import Spec
from ..spec.request import Setup
from . import codec, stored
from .layout import Layout
from .state import load_state


def load_setup(layout: Layout) -> Setup:
    try:
        return stored.load(layout.setup, parse_setup)
    except stored.Damaged as damage:
        raise stored.Damaged(
            damage.cause, "Run `llamawright provision`, which stores it again."
        ) from None


def parse_setup(data: Any) -> Setup:
    return codec.decode(Setup, data)


def setup_or_defaults(layout: Layout) -> Setup:
    """A host that has lost its settings still has servers to watch, and an owner to tell."""
    try:
        return load_setup(layout)
    except Failure:
        state = load_state(layout)
        spec = Spec(name=state.name, servers={})
        return Setup(spec, state.scope or "user", environment={"PATH": os.environ["PATH"]})


def are_in_force(layout: Layout, setup: Setup) -> bool:
    with suppress(stored.Damaged):
        return codec.dumps(replace(load_setup(layout), format=setup.format)) == codec.dumps(setup)
    return False


def put_in_force(layout: Layout, setup: Setup) -> None:
    stored.save(layout, layout.setup, codec.dumps(setup, indent=1))
