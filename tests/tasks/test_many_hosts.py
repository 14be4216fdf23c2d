"""Several hosts in one command."""

import os
import pty
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress

import pytest

from llamawright.commands.rebuilding import Canary
from tests.lab.controller import Controller, eventually
from tests.lab.local import local_host


@pytest.fixture
def fleet(tmp_path):
    with ExitStack() as stack:
        hosts = [stack.enter_context(local_host(tmp_path, name)) for name in ("a", "b", "c")]
        for each in hosts:
            each.write(groups="lab")
        (tmp_path / "hosts/_lab.yaml").write_text("gate: {tolerance: 50}\nservers: {chat: {alias: shared}}\n")
        yield hosts


@pytest.mark.slow
def test_a_group_is_provisioned_at_once_and_one_host_tries_a_rebuild_first(fleet):
    a, b, c = fleet

    def run(*words, expect=0):
        return a.run(*words, "--json", host=False, expect=expect).json["hosts"]

    assert all("shared" in each["servers"]["chat"]["argv"] for each in run("provision", "--group", "lab").values())
    a.upstream.commit(), b.upstream.commit(garble=True), c.upstream.commit()
    held = run("rebuild", "--host", "b,a,c", expect=3)
    assert (held["b"]["exit_status"], held["a"], held["c"]["state"]) == (3, {"state": "held", "held_by": "b"}, "held")
    assert len(a.history()) == len(c.history()) == 1

    b.upstream.commit()
    os.mkfifo(silent := a.folder / "hosts/silent.yaml")  # which keeps that host waiting for as long as we like
    rebuild = a.start("rebuild", "--host", "silent,a,b,c", "--json", host=False)
    eventually(lambda: (c.root / "history.jsonl").read_text().count("\n") == 2)
    silent.write_text("ssh: 127.0.0.1:1\nservers: {chat: {model: /a.gguf}}")
    hosts = a.finish(rebuild, expect=1).json["hosts"]
    first, *rest = (hosts[name]["runs"][0] for name in "abc")
    assert "Cannot reach" in hosts["silent"]["error"]
    assert {run["outcomes"][0]["verdict"] for run in (first, *rest)} == {"promoted"}
    assert all(run["at"] > first["at"] + first["outcomes"][0]["gate_seconds"] for run in rest)
    assert [each["state"] for each in run("status").values()] == ["healthy"] * 3


def test_a_terminal_gets_one_live_table_and_the_results_in_order(fleet):
    a, (ours, theirs), seen = fleet[0], pty.openpty(), b""
    command = [*a.command, "plan", "--host", "c,a"]
    with subprocess.Popen(command, env=a.environment | {"TERM": "xterm"}, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with suppress(OSError):
            while chunk := os.read(ours, 9999):
                seen += chunk
    text = seen.decode()
    assert process.returncode == 0 and "\x1b[2K" in text and text.count("done") >= 2
    assert text.index("provision --host c does") < text.index("provision --host a does")


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["provision", "--host", "a,bb"], "Did you mean `b`?"),
        (["provision", "--group", "lap"], "Did you mean `lab`?"),
        (["rebuild", "--host", ","], "Which host?"),
        (["doctor", "--host", "a", "--local"], "Give one of"),
        (["report", "--host", "a", "--file", "no/such/page.html"], "does not exist"),
    ],
)
def test_a_mistake_is_found_before_any_host_is_touched(tmp_path, words, advice):
    for name in "ab":
        (host := Controller(tmp_path, name)).write(local=True, groups="lab", servers={"chat": {"model": "/a.gguf"}})
    assert advice in host.run(*words, host=False, expect=2).err and not (tmp_path / "data").exists()


def test_a_host_with_nothing_to_do_proves_nothing():
    canary, order = Canary("abc"), []

    def host(name):
        order.append((name, canary.wait_for_turn(name)))
        canary.leave(name, rejected=name == "b")

    threads = [threading.Thread(target=host, args=(name,)) for name in "cba"]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert order == [("a", None), ("b", None), ("c", "b")]


def test_a_host_that_never_greets_keeps_no_other_from_connecting(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for name in "abc":
            address = f"127.0.0.1:{silent.getsockname()[1]}"
            (host := Controller(tmp_path, name)).write(ssh=address, servers={"chat": {"model": "/a.gguf"}})
        status = host.start("status", "--host", "a,b,c", "--json", host=False)
        callers = [silent.accept()[0] for _ in "abc"]
        for caller in callers:
            with caller, pytest.raises(BlockingIOError):  # each is still waiting
                while caller.recv(999, socket.MSG_DONTWAIT):
                    pass
    assert {each["state"] for each in host.finish(status, expect=1).json["hosts"].values()} == {"unreachable"}
