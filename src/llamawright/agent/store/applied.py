"""The settings that are in force on the host."""

from typing import Any

from ..spec.request import Setup
from . import codec, stored
from .layout import Layout


def load_setup(layout: Layout) -> Setup:
    try:
        return stored.load(layout.setup, parse_setup)
    except stored.Damaged as damage:
        raise stored.Damaged(damage.cause, "Run provision, which stores it again.") from None


def parse_setup(data: Any) -> Setup:
    return codec.decode(Setup, data)
