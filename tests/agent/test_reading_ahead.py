"""The launcher has a large model read into memory while its engine starts."""

import subprocess
import sys
from dataclasses import replace

import pytest

from llamawright.agent.entry.launcher import files_to_read_ahead
from llamawright.agent.store.layout import Layout
from llamawright.agent.store.state import load_state
from llamawright.agent.system.page_cache import HUGE_PAGE, PIECE
from tests.lab.controller import CHECKOUT, eventually

GIB = 1 << 30
# Each read waits for the file `go`, and is then written down.
A_LAUNCHER = """
import hashlib, os, sys, time
from llamawright.agent.system.page_cache import read_ahead

def sha256(touched):
    while not os.path.exists("go"):
        time.sleep(0.01)
    with open("reads", "a") as reads:
        reads.write(f"{touched[0]}\\n")

hashlib.sha256 = sha256
read_ahead(sys.argv[1:])
try:
    print(os.wait())
except ChildProcessError:
    print("no child")
"""


def test_every_huge_page_is_touched_once_by_a_process_that_holds_nothing_of_the_servers(tmp_path):
    pages = 2 * PIECE // HUGE_PAGE + 1  # each is filled with its number, and the last is short
    (tmp_path / "first").write_bytes(b"".join(bytes([n]) * HUGE_PAGE for n in range(pages))[: 2 * PIECE + 5])
    (tmp_path / "second").write_bytes(bytes([pages]))
    (reads := tmp_path / "reads").touch()
    try:  # this waits for the end of the output too
        argv, environment = [sys.executable, "-c", A_LAUNCHER, "first", "second"], {"PYTHONPATH": str(CHECKOUT / "src")}
        said = subprocess.check_output(argv, cwd=tmp_path, env=environment, text=True, timeout=60)
        assert (said, reads.read_text()) == ("no child\n", "")
    finally:
        (tmp_path / "go").touch()
    eventually(lambda: sorted(map(int, reads.read_text().split())) == list(range(pages + 1)))


def generation_of(path="/m.gguf", size=GIB, repacked=None, arguments=(), wrapper=()):
    sample = load_state(Layout(CHECKOUT / "tests/fixtures/format-1")).generations["1"]
    model, settings = replace(sample.model, path=path, size=size), replace(sample.settings, wrapper=wrapper)
    copy = repacked and replace(model, path=repacked)
    return replace(sample, model=model, repacked=copy, arguments=arguments, settings=settings)


@pytest.mark.parametrize(
    ("given", "files"),
    [
        ({}, ["/m.gguf"]),
        ({"repacked": "/copy.gguf"}, ["/copy.gguf"]),
        ({"path": "/m-00001-of-00002.gguf"}, ["/m-00001-of-00002.gguf", "/m-00002-of-00002.gguf"]),
        ({"size": 100 << 20}, []),
        ({"size": 9 * GIB}, []),  # its end would push its beginning out
        ({"arguments": ("--numa", "distribute")}, []),
        ({"arguments": ("--load-mode", "dio")}, []),
        ({"wrapper": ("numactl", "-N", "0")}, []),
    ],
)
def test_only_what_the_engine_will_read_and_the_memory_can_hold_is_read_ahead(given, files):
    assert files_to_read_ahead(generation_of(**given), 8 * GIB) == files
