"""The playbook steps. A new step is a function and a line here."""

from collections.abc import Callable
from functools import partial

from llamawright.steps import detect, models, takeover, units, upkeep, vm
from llamawright.steps.session import Session

STEPS: dict[str, Callable[[Session], list[str]]] = {
    "vm": vm.vm,
    "guest": vm.guest,
    "detect": detect.detect,
    "toolchain": takeover.toolchain,
    "fit": models.fit,
    "build": partial(Session.change, subject="build"),
    "models": models.models,
    "units": units.units,
    "notifications": upkeep.notifications,
    "serve": takeover.serve,
    "smoke": partial(Session.change, subject="smoke"),
    "rebuild": upkeep.rebuild,
}
