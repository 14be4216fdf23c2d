"""Our estimate of a server's memory, against what a real one takes and what it says that it takes."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from llamawright.agent.engines import arguments, engine_named
from llamawright.agent.hardware.resources import parse_sizes
from llamawright.agent.measure import texts
from llamawright.agent.models import footprint
from llamawright.agent.models.shape import Shape
from llamawright.agent.spec import ServerSpec
from tests.lab import gguf
from tests.lab.contract import EngineUnderTest

CASES = [(context, kind) for context in (1024, 4096, 8192) for kind in ("f16", "q8_0")]
LAYOUTS = {"experts": gguf.experts, "sliding-window": gguf.sliding_window, "hybrid": gguf.hybrid}


def estimate_over_peak(engine: EngineUnderTest, context: int, kind: str) -> float:
    """The peak is the resident memory after a prompt that fills a batch."""
    server = ServerSpec(model=(), context=context, parallel=1, cache_type_k=kind, cache_type_v=kind, threads=2)
    with engine.serve(*_words(engine, server)) as running:
        running.complete(texts.filler(460), 2)
        peak = parse_sizes(Path(f"/proc/{running.process.pid}/status").read_text())["VmHWM"]
    return footprint.footprint({"model": Shape.of_files([engine.model])}, server, engine.dialect).total / peak


def cache_estimated_and_reported(engine: EngineUnderTest, **settings: object) -> tuple[float, float]:
    """In MiB."""
    server = ServerSpec(model=(), context=8192, verbosity=4, **settings)
    with tempfile.TemporaryFile("w+", errors="replace") as log, engine.serve(*_words(engine, server), log=log):
        log.seek(0)
        reported = sum(map(float, re.findall(r"(?:KV|RS) buffer size = +([\d.]+) MiB", log.read())))
    return footprint.cache_bytes(Shape.of_files([engine.model]), server, engine.dialect, 8192) / 2**20, reported


def _words(engine: EngineUnderTest, server: ServerSpec) -> tuple[str, ...]:
    return arguments.preferred(arguments.wanted_options(engine_named(engine.dialect), server, 1))


class MemoryContract:
    """For a real engine. Subclass it as `EngineContract` is subclassed."""

    @pytest.mark.parametrize(("context", "kind"), CASES)
    def test_the_memory_estimate_is_within_a_tenth(self, engine, context, kind):
        assert estimate_over_peak(engine, context, kind) == pytest.approx(1, abs=0.1)

    @pytest.mark.parametrize("layout", LAYOUTS)
    @pytest.mark.parametrize("settings", [{"parallel": 1}, {"parallel": 2, "cache_type_k": "q8_0"}])
    def test_the_cache_of_each_layout_is_the_engines_own_figure(self, engine, tmp_path, layout, settings):
        model = gguf.write(tmp_path / "model.gguf", *LAYOUTS[layout]())
        estimated, reported = cache_estimated_and_reported(replace(engine, model=model), **settings)
        assert estimated == pytest.approx(reported, rel=0.01)
