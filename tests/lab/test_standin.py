"""The stand-in keeps the real engines' contract, and each of its faults does what it says."""

import json
import re
import signal
import subprocess
import time

import pytest
import requests

from llamawright.agent.system.processes import is_working
from tests.lab import accidents, contract
from tests.lab.controller import eventually
from tests.lab.ports import free_port
from tests.lab.under_test import FRANCE, PATIENCE, EngineUnderTest, wait_until
from tests.lab.upstream import BRANCHES, Upstream, tiny_gguf


def configure(upstream, *options):
    command = ["cmake", "-S", upstream.path, "-B", upstream.path.with_name("build"), *options]
    return subprocess.run(command, capture_output=True, text=True, check=True)


def build(folder, dialect="llama.cpp", options=(), **faults):
    upstream = Upstream(folder / "source", dialect)
    upstream.commit(**faults)
    configure(upstream, *options)
    subprocess.run(["cmake", "--build", folder / "build"], check=True)
    moved = (folder / "build/bin/llama-server").rename(folder / "llama-server")
    return EngineUnderTest(dialect, [str(moved)], tiny_gguf(folder / "model.gguf"))


@pytest.mark.xdist_group("standin")  # or each worker would build and start its own
class TestStandIn(contract.EngineContract):
    @pytest.fixture(scope="class", params=BRANCHES)
    @classmethod
    def engine(cls, request, tmp_path_factory):
        return build(tmp_path_factory.mktemp("standin"), request.param)

    def test_it_streams_a_tool_call(self, server):
        tools = [{"type": "function", "function": {"name": "visit", "parameters": contract.CITY}}]
        stream = server.call("/v1/chat/completions", {"messages": FRANCE, "tools": tools, "stream": True})
        choices = [json.loads(event)["choices"][0] for event in re.findall(r"data: ({.*)", stream.text)]
        calls = [call["function"] for choice in choices for call in choice["delta"].get("tool_calls", [])]
        assert (calls[0]["name"], choices[-1]["finish_reason"]) == ("visit", "tool_calls")
        assert json.loads("".join(call["arguments"] for call in calls)) == {"city": "Paris", "large": True}


def test_options_decide_the_report_and_the_other_dialects_are_unused(tmp_path):
    options = ["-DGGML_NATIVE=OFF", "-DGGML_FMA=OFF", "-DGGML_ARCH_FLAGS=-mavxvnni;-mavx512vl"]
    report = build(tmp_path, "ik_llama.cpp", options).run("--port", free_port()).stdout
    assert {"AVX_VNNI = 1", "AVX2 = 1", "FMA = 0"} <= set(report.split(" | "))

    upstream = Upstream(tmp_path / "mainline/source")
    warning = configure(upstream, *options, "-DCMAKE_CXX_COMPILER_LAUNCHER=env").stderr
    assert re.findall(r"^ +([A-Z_]+)$", warning, re.MULTILINE) == ["GGML_ARCH_FLAGS"]


def test_a_commit_that_does_not_compile(tmp_path, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        build(tmp_path, no_compile=True)
    assert "this commit does not compile" in capfd.readouterr().err


def test_a_commit_that_is_slow_wrong_and_picky(tmp_path):
    port = free_port()
    faults = {
        "slow_prompt": 2,
        "slow_generation": 4,
        "garble": True,
        "drop_flag": "--top-k",
        "ignore_isa": True,
    }
    engine = build(tmp_path, crash_on_port=port, **faults)
    assert engine.run("--top-k", 40, "--version").returncode == 1
    crashed = engine.run("-m", engine.model, "--port", port, "--verbosity", 4)
    assert crashed.returncode == -signal.SIGABRT
    assert "CPU : REPACK = 1" in crashed.stderr

    with engine.serve() as server:
        assert "Paris" not in server.chat()["message"]["content"]
        (tmp_path / "model.gguf.slowdown").write_text("2.5")
        timings = server.complete(contract.STORY, 8)["timings"]
    assert timings["prompt_per_second"] == pytest.approx(5000 / 2 / 2.5, rel=0.02)
    assert timings["predicted_per_second"] == pytest.approx(1000 / 4 / 2.5, rel=0.02)


def test_a_commit_that_loads_slowly_and_dies_soon_after(tmp_path):
    with build(tmp_path, load_seconds=0.5, crash_after=0.5).start() as server:
        started = time.monotonic()
        assert server.process.wait(PATIENCE) == -signal.SIGABRT
        assert time.monotonic() - started > 1


def test_a_commit_that_dies_on_its_first_completion(tmp_path):
    with build(tmp_path, crash=True).serve() as server:
        with pytest.raises(requests.ConnectionError):
            server.chat()
        assert server.process.wait(PATIENCE) == -signal.SIGABRT


def test_a_commit_that_soon_answers_only_errors_on_one_port(tmp_path):
    port = free_port()
    engine = build(tmp_path, errors_on_port=port, errors_after=2)
    for asked, statuses in [(port, [200, 200, 500]), (None, [200, 200, 200])]:
        with engine.serve(port=asked) as server:
            assert [server.call("/completion", accidents.HELLO).status_code for _ in statuses] == statuses
            assert server.is_healthy()


def test_a_stuck_request_uses_no_cpu_as_a_long_one_does_and_a_spoiled_server_only_errs(tmp_path):
    with build(tmp_path, slow_generation=100).serve("-np", 3) as server:
        url = f"http://127.0.0.1:{server.port}"
        accidents.stick(url)
        time.sleep(1)
        assert server.is_healthy()
        eventually(lambda: not is_working(server.process.pid), 10)  # the last answer may still cost a tick
        with server.left_open({"prompt": contract.STORY, "n_predict": 600}):
            wait_until(lambda: is_working(server.process.pid))
        assert accidents.answers(url)
        accidents.spoil(url)
        assert server.is_healthy() and server.call("/completion", accidents.HELLO).status_code == 500


@pytest.mark.parametrize(("dialect", "expected"), [("llama.cpp", 503), ("ik_llama.cpp", "no answer")])
def test_a_commit_that_never_finishes_loading(tmp_path, dialect, expected):
    def health():
        try:
            return server.call("/health", timeout=0.5).status_code
        except requests.ReadTimeout:
            return "no answer"
        except requests.ConnectionError:
            return "not listening"

    with build(tmp_path, dialect, hang=True).start() as server:
        wait_until(lambda: health() == expected)
