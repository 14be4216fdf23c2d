"""The benchmarks share a machine with other people's work."""

import shutil
import subprocess
from contextlib import ExitStack

from benchmarks import busy
from llamawright.agent.system.processes import stat_fields
from tests.lab.controller import eventually


def test_busy_freezes_only_its_own_compilers(tmp_path, monkeypatch):
    monkeypatch.setattr(busy.time, "sleep", lambda seconds: None)
    program = shutil.copy("/bin/sh", tmp_path / "cc1plus")
    with ExitStack() as stack:
        ours, theirs = (
            stack.enter_context(subprocess.Popen([program, "-c", "read line", flag], stdin=subprocess.PIPE))
            for flag in (f"-fmax-errors={tmp_path}", f"-fmax-errors={tmp_path}0")
        )
        eventually(lambda: stat_fields(ours.pid)[0] == stat_fields(theirs.pid)[0] == "S", 10)
        with busy.compilers_frozen(ours.args[-1]):
            eventually(lambda: stat_fields(ours.pid)[0] == "T", 10)
            assert stat_fields(theirs.pid)[0] == "S"
        assert stat_fields(ours.pid)[0] != "T"
