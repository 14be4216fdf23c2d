"""The playbook steps. A new step is a function and a line here."""

from collections.abc import Callable

from llamawright.steps import detect, serving, units, vm
from llamawright.steps.session import Session

# Each returns what it changed or, in a dry run, would change.
STEPS: dict[str, Callable[[Session], list[str]]] = {
    "vm": vm.vm,
    "guest": vm.guest,
    "detect": detect.detect,
    "toolchain": serving.toolchain,
    "fit": serving.fit,
    "build": serving.build,
    "models": serving.models,
    "units": units.units,
    "notifications": serving.notifications,
    "serve": serving.serve,
    "smoke": serving.smoke,
    "rebuild": serving.rebuild,
}
