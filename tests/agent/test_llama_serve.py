"""Upstream's single program `llama` is a server when its command is `serve`."""

import os
import shutil
import subprocess

import pytest

from llamawright.agent.builds.probe import parse_report
from llamawright.agent.doctor import inspection
from llamawright.agent.operations import own_servers
from llamawright.agent.operations.queries import Running
from llamawright.agent.servers import predecessors
from llamawright.agent.system import processes
from tests.lab import cards
from tests.lab.controller import eventually, is_healthy
from tests.lab.ports import free_port
from tests.lab.upstream import Upstream, tiny_gguf


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    (folder / "bin").mkdir()
    return shutil.copy(Upstream(folder / "upstream").build_by_hand(folder / "build"), folder / "bin/llama")


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    monkeypatch.setattr(inspection, "REPORT_TIMEOUT", 120)


def test_a_running_one_is_found_for_takeover_import_and_doctor(llama, make_host, tmp_path):
    tiny_gguf(tmp_path / "a.gguf")
    port = free_port()
    flags = ("-m", str(tmp_path / "a.gguf"), "--port", str(port))
    with subprocess.Popen([llama, "serve", *flags], stderr=subprocess.DEVNULL) as theirs:
        try:
            eventually(lambda: is_healthy(f"http://127.0.0.1:{port}"))
            holder = predecessors.holder_of(port)
            assert holder and holder.argv == (str(llama), "serve", *flags)  # as it is brought back
            (imported,) = [each for each in own_servers.running(make_host(), Running()) if each.pid == theirs.pid]
            assert imported.args == flags
            assert parse_report(inspection.examine(holder, ()).report.output)
        finally:
            theirs.kill()


def test_doctor_examines_one_that_is_not_running_and_leaves_a_namesake_alone(llama, tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "llama_servers", list)
    monkeypatch.setattr(inspection, "UNITS", tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    cards.program(tmp_path, "llama", "echo another project")
    (tmp_path / "chat.service").write_text(f"[Service]\nExecStart={llama} cli -m a.gguf\n")
    assert inspection.candidates() == []
    (tmp_path / "chat.service").write_text(f"[Service]\nExecStart={llama} server -m a.gguf\n")
    (in_a_unit,) = inspection.candidates()
    assert parse_report(inspection.examine(in_a_unit, ()).report.output)
    (tmp_path / "chat.service").unlink()
    monkeypatch.setenv("PATH", f"{llama.parent}:{os.defpath}")
    assert [each.argv for each in inspection.candidates()] == [(str(llama), "serve")]
