"""The services that a host runs, and the command line of a generation."""

from dataclasses import dataclass
from pathlib import Path

from ..hardware.cpu import read_cpu
from ..hardware.isa import features_of, names
from ..spec.addresses import LOOPBACK, Address, addresses_of
from .layout import Layout
from .standing import Standing
from .state import Build, Generation

TRIAL = "trial"
SECOND_TRIAL = "trial-2"  # so that a search can time two set-ups in turn, with no restart
TRIALS = (TRIAL, SECOND_TRIAL)
DOOR = "door"
LOADER = "keeper"  # its first name, which installed units and users' templates still have
CANNOT_RUN = 78  # the units do not restart on this status


@dataclass(frozen=True)
class TrialOrder:
    """What the trial's service is to run."""

    generation: Generation
    port: int
    standing: Standing | None = None  # the incumbent's, which an earlier release may have started


def service_of(server: str) -> str:
    return f"server-{server}"


def binary(layout: Layout, build: Build, name: str = "llama-server") -> Path:
    return layout.builds / build.id / "bin" / name


def argv_of(layout: Layout, generation: Generation, trial_port: int | None = None) -> list[str]:
    if trial_port:
        address = Address(LOOPBACK, trial_port)
    else:
        address = addresses_of(generation.settings).process
    program = str(binary(layout, generation.build))
    return [program, "--host", address.listen, "--port", str(address.port), *generation.arguments]


def features_lost(build: Build) -> list[str]:
    """List the CPU features that the build uses and this CPU lacks."""
    if build.archive:  # which picks its code for the CPU at each start
        return []
    present = names(features_of(read_cpu()))
    return [name for name in build.features if name not in present]
