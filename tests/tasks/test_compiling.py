"""A compile shares its cache with other roots, and yields the CPU."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.lab.controller import eventually
from tests.lab.local import local_host
from tests.lab.upstream import compiler_of

pytestmark = pytest.mark.slow


def test_a_second_root_and_a_new_commit_come_from_the_cache_and_the_last_root_removes_it(local, tmp_path):
    cache = tmp_path / "cache/llamawright"
    with_ccache = {"source": local.upstream.path, "cmake": {"CMAKE_C_COMPILER_LAUNCHER": "ccache"}}

    def misses_and_hits():
        printed = subprocess.check_output(["ccache", "--dir", cache / "ccache", "--print-stats"], text=True)
        counts = {name: int(count) for name, count in re.findall(r"(\w+)\t(\d+)", printed)}
        return counts["cache_miss"], counts["direct_cache_hit"] + counts["preprocessed_cache_hit"]

    local.write(engine=with_ccache)
    local.run("provision")
    assert misses_and_hits() == (1, 0)
    with local_host(tmp_path, "second") as second:
        second.write(engine=with_ccache)
        second.run("provision")
        assert misses_and_hits() == (1, 1)
    local.upstream.commit()
    local.run("rebuild")
    assert misses_and_hits() == (1, 2)
    local.run("destroy", "--yes")
    assert not cache.exists()


def test_the_compiler_and_its_whole_session_yield_and_the_server_does_not(local):
    local.run("provision")
    local.upstream.commit(compile_seconds=4.25)
    rebuild = local.start("rebuild", real=False)
    compiler = eventually(lambda: compiler_of(4.25))
    assert os.sched_getscheduler(compiler) == os.SCHED_IDLE and os.getsid(compiler) != os.getsid(0)
    autogroup = Path(f"/proc/{compiler}/autogroup")
    assert not autogroup.exists() or autogroup.read_text().endswith("nice 19\n")
    local.finish(rebuild)
    server = local.server()["pid"]
    assert "GOMP_SPINCOUNT=" in Path(f"/proc/{server}/environ").read_text()
    assert os.sched_getscheduler(server) == os.SCHED_OTHER
    assert os.getpriority(os.PRIO_PROCESS, server) <= os.nice(0)
