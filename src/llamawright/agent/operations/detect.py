"""The machine's facts, and the build that follows from them."""

from ..generations.candidate import from_host_file
from ..hardware.cpu import Cpu, read_cpu
from ..hardware.isa import features_of, names
from ..host import Host
from ..sizing.usage import spare_memory
from ..spec.answers import Detection
from .queries import Detect, ReadCpu


def cpu(host: Host, asked: ReadCpu) -> Cpu:
    return read_cpu()


def detect(host: Host, asked: Detect) -> Detection:
    recipe = from_host_file(host)[0].recipe
    return Detection(
        facts=host.facts,
        engine=recipe.engine.name,
        features=tuple(names(features_of(host.facts.cpu))),
        cmake=recipe.cmake(),
        jobs=recipe.jobs(spare_memory(host)),
    )
