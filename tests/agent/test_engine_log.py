"""The launcher keeps clients' text out of an engine's log, and all that explains a fault in it."""

import subprocess
import sys

import pytest

from llamawright.agent.system.engine_log import SECOND_LOG, without_quotations
from tests.lab.controller import CHECKOUT
from tests.lab.private_text import PRIVATE

A_LAUNCHER = """
import os, sys
from llamawright.agent.system.engine_log import keep_text_out
keep_text_out()
os.execvp("sh", ["sh", "-c", sys.argv[1]])
"""
QUOTATION = f"prompt: My\n{PRIVATE}\n\nis ill\n"


def filtered(text):
    return b"".join(without_quotations(text.encode().splitlines(keepends=True))).decode()


@pytest.mark.parametrize(
    ("engine", "causes"),
    [
        ("llama.cpp", ["Failed to parse messages", "exceeds the available context size", "line 1, column 171"]),
        ("ik_llama.cpp", ["Wrong type supplied for parameter 'temperature'", "exceeds the available context size"]),
    ],
)
def test_a_real_log_loses_its_quotations_and_keeps_its_causes_and_timings(engine, causes):
    """Each is what that engine wrote in answer to `say_private_things`."""
    written = (CHECKOUT / f"tests/fixtures/logs/{engine}.txt").read_text()
    log = filtered(written)
    assert PRIVATE in written and PRIVATE not in log
    assert [cause for cause in causes if cause not in log] == []
    assert log.count("eval time") == written.count("eval time") > 0


@pytest.mark.parametrize(
    "last_words",
    [
        "/src/ggml/src/ggml.c:1234: GGML_ASSERT(n > 0) failed\n#0 ggml_abort ()\n",
        "/src/ggml/src/ggml-cuda.cu:97: CUDA error\n",
        "terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc\n",
    ],
)
def test_a_crash_that_follows_a_quotation_is_logged_whole(last_words):
    assert filtered(QUOTATION + last_words).endswith(f"client]\n{last_words}")


def test_a_crash_does_not_quote_the_answer_that_caused_it():
    said = f"terminate called after throwing\n  what():  Failed to parse input at pos 7: {PRIVATE}\n{PRIVATE}\n"
    assert "Failed to parse input" in filtered(said) and PRIVATE not in filtered(said)


def test_both_streams_and_the_second_log_are_covered_and_last_words_outlast_a_stop(tmp_path):
    (tmp_path / SECOND_LOG).write_text(PRIVATE)
    engine = f"""
    trap '' TERM; echo one; echo 'prompt: {PRIVATE}' >&2; echo {PRIVATE} >> {SECOND_LOG}
    until [ -s log ]; do sleep 0.01; done; kill 0; printf 'terminate called at last'
    """
    argv, environment = [sys.executable, "-c", A_LAUNCHER, engine], {"PYTHONPATH": str(CHECKOUT / "src")}
    shell = ["sh", "-c", 'trap "" TERM; env --default-signal=TERM "$@" 2>&1 | tee log', "sh"]
    said = subprocess.check_output([*shell, *argv], cwd=tmp_path, env=environment, start_new_session=True, timeout=60)
    assert said == b"one\nprompt: [left out, since it may quote a client]\nterminate called at last"
    assert (tmp_path / SECOND_LOG).read_text() == ""
