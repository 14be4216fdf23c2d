"""The playbook steps. A new step is a function and a line here."""

from collections.abc import Callable
from functools import partial

from llamawright.steps import machine, models, units, upkeep
from llamawright.steps.session import Session

STEPS: dict[str, Callable[[Session], list[str]]] = {
    "vm": machine.vm,
    "guest": machine.guest,
    "detect": machine.detect,
    "toolchain": partial(Session.change, subject="toolchain"),
    "build": partial(Session.change, subject="build"),
    "models": models.models,
    "units": units.units,
    "notifications": upkeep.notifications,
    "serve": partial(Session.change, subject="serve"),
    "smoke": partial(Session.change, subject="smoke"),
    "rebuild": upkeep.rebuild,
}
