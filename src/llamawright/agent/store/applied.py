"""The settings that are in force on the host."""

import os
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
        raise stored.Damaged(damage.cause, "Run provision, which stores it again.") from None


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
