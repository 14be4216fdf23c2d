"""Real llama.cpp, on this machine."""

import platform
import subprocess

import pytest

from llamawright.agent.engines import arguments, engine_named
from llamawright.agent.hardware.cpu import read_cpu
from llamawright.agent.hardware.isa import features_of, names
from tests.lab import contract
from tests.lab.controller import run_printed_curl
from tests.lab.engines import build_without_avx
from tests.lab.memory import MemoryContract
from tests.lab.shipped import shipped_host
from tests.lab.under_test import PATIENCE, EngineUnderTest

pytestmark = pytest.mark.engine


def test_the_printed_curl_gets_a_sensible_answer(demo):
    assert "Paris" in run_printed_curl(demo.provisioned.out)


def test_the_build_uses_this_cpu_and_listens_only_on_loopback(demo):
    server = demo.server()
    assert server["features"] == names(features_of(read_cpu()))
    assert server["url"] == "http://127.0.0.1:8888"
    assert server["argv"][0].startswith(str(demo.folder / "data"))
    assert server["model_origin"] in demo.provisioned.out


def test_a_second_provision_changes_nothing(demo):
    before = demo.server()
    assert demo.run("provision", "--json").json["changed"] is False
    assert demo.server() == before


def test_it_accepts_the_flags_of_foundry(demo):
    chat = shipped_host("foundry").servers["chat"]
    words = arguments.preferred(arguments.wanted_options(engine_named("llama.cpp"), chat, 8))
    assert subprocess.run([demo.server()["argv"][0], *words, "--version"]).returncode == 0


class TestRealLlamaCpp(contract.EngineContract, contract.PromptCacheContract, MemoryContract):
    @pytest.fixture(scope="class")
    @classmethod
    def engine(cls, demo, smol):
        return EngineUnderTest("llama.cpp", demo.server()["argv"][:1], smol)


@pytest.mark.extended  # it compiles the kernels again
def test_a_build_for_a_cpu_without_avx_runs_on_one(demo, smol, tmp_path):
    assert platform.machine() == "x86_64"
    portable = build_without_avx(tmp_path, smol)

    def on_nehalem(binary):
        return EngineUnderTest("llama.cpp", ["qemu-x86_64", "-cpu", "Nehalem", str(binary)], smol)

    with on_nehalem(portable).serve("--no-warmup") as server:
        assert "5" in server.complete("1, 2, 3, 4,", 3)["content"]
    if "avx" in read_cpu().flags:  # the proof that the emulator would notice
        with on_nehalem(demo.server()["argv"][0]).start() as server:
            assert server.process.wait(PATIENCE) == -4
