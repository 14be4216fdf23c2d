"""The launcher has a large model read into memory while its engine starts."""

import subprocess
import sys
from dataclasses import replace

import pytest

from llamawright.agent.entry.launcher import files_to_read_ahead
from llamawright.agent.store.layout import Layout
from llamawright.agent.store.state import load_state
from llamawright.agent.system.page_cache import PIECE
from tests.lab.controller import CHECKOUT, eventually

GIB = 1 << 30
# Each read waits for the file `go`, and is then written down.
A_LAUNCHER = """
import os, sys, time
from llamawright.agent.system.page_cache import read_ahead

def sendfile(to, source, start, count, real=os.sendfile):
    while not os.path.exists("go"):
        time.sleep(0.01)
    with open("reads", "a") as reads:
        reads.write(f"{os.fstat(source).st_size} {start} {real(to, source, start, count)}\\n")

os.sendfile = sendfile
read_ahead(sys.argv[1:])
try:
    print(os.wait())
except ChildProcessError:
    print("no child")
"""


def test_every_byte_is_read_once_by_a_process_that_holds_nothing_of_the_servers(tmp_path):
    sizes = {"first": 2 * PIECE + 5, "second": 7}
    for name, size in sizes.items():
        (tmp_path / name).write_bytes(bytes(size))
    (reads := tmp_path / "reads").touch()
    try:  # this waits for the end of the output too
        argv, environment = [sys.executable, "-c", A_LAUNCHER, *sizes], {"PYTHONPATH": str(CHECKOUT / "src")}
        said = subprocess.check_output(argv, cwd=tmp_path, env=environment, text=True, timeout=60)
        assert (said, reads.read_text()) == ("no child\n", "")
    finally:
        (tmp_path / "go").touch()
    first = [(0, PIECE), (PIECE, PIECE), (2 * PIECE, 5)]
    expected = sorted(["7 0 7", *(f"{sizes['first']} {start} {count}" for start, count in first)])
    eventually(lambda: sorted(reads.read_text().splitlines()) == expected)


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
