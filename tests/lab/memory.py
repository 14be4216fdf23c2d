"""Our estimate of a server's memory, against what a real one takes and what it says that it takes."""

import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import pytest

from llamawright.agent.engines import arguments, engine_named
from llamawright.agent.hardware.resources import parse_sizes
from llamawright.agent.measure import texts
from llamawright.agent.models import footprint
from llamawright.agent.models.shape import Shape
from llamawright.agent.spec import ServerSpec
from tests.lab import gguf
from tests.lab.under_test import EngineUnderTest

CASES = [(context, kind) for context in (1024, 4096, 8192) for kind in ("f16", "q8_0")]
LAYOUTS = {"experts": gguf.experts, "sliding-window": gguf.sliding_window, "hybrid": gguf.hybrid}


@dataclass(frozen=True)
class Usage:
    estimate: int
    peak: int  # resident
    unread: int  # of that, pages of the model's file that no request reads, and that are not locked


def usage(engine: EngineUnderTest, context: int, kind: str, log: IO | None = None, **settings: object) -> Usage:
    """After a prompt that fills a batch."""
    caches = {"cache_type_k": kind, "cache_type_v": kind}
    server = ServerSpec(model=(), context=context, parallel=1, threads=2, **caches, **settings)
    with engine.serve(*_words(engine, server), log=log) as running:
        process = Path(f"/proc/{running.process.pid}")
        (process / "clear_refs").write_text("1")
        running.complete(texts.filler(460), 2)
        peak = parse_sizes((process / "status").read_text())["VmHWM"]
        mappings = map(parse_sizes, re.findall(r"\.gguf\n.*?VmFlags", (process / "smaps").read_text(), re.DOTALL))
    unread = sum(each["Rss"] - max(each["Referenced"], each["Locked"]) for each in mappings)
    estimate = footprint.footprint({"model": Shape.of_files([engine.model])}, server, engine.dialect).total
    return Usage(estimate, peak, unread)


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
        found = usage(engine, context, kind)
        assert found.estimate == pytest.approx(found.peak, rel=0.1)

    @pytest.mark.parametrize("layout", LAYOUTS)
    @pytest.mark.parametrize("settings", [{"parallel": 1}, {"parallel": 2, "cache_type_k": "q8_0"}])
    def test_the_cache_of_each_layout_is_the_engines_own_figure(self, engine, tmp_path, layout, settings):
        model = gguf.write(tmp_path / "model.gguf", *LAYOUTS[layout]())
        estimated, reported = cache_estimated_and_reported(replace(engine, model=model), **settings)
        assert estimated == pytest.approx(reported, rel=0.01)
