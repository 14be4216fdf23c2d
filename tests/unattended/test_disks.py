"""A full disk and a read-only one. Mounting them needs root."""

import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from llamawright.agent.store import stored
from llamawright.agent.store.layout import Layout
from llamawright.agent.store.state import load_state, save_state
from tests.lab.accidents import answers
from tests.lab.controller import eventually
from tests.lab.owner import open_alerts

pytestmark = pytest.mark.system


@contextmanager
def mounted(folder, *how):
    subprocess.run(["mount", *how, folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def read_only(folder):
    """Laid over the folder, since a file system with files open for writing refuses to be remounted."""
    return mounted(folder, "--bind", "-o", "ro", folder)


@pytest.fixture
def filler(bare):
    """An unfinished download, for a test to fill the host's small disk with. Name it before `host`."""
    bare.root.mkdir()
    with mounted(bare.root, "-t", "tmpfs", "-o", "size=160m,mode=755", "disk"):
        path = bare.root / "downloads/unfinished"
        yield path
        path.unlink(missing_ok=True)
        bare.run("destroy", "--yes")
    bare.root.rmdir()


def fill(path):
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))


def test_gc_frees_a_full_disk(filler, host):
    fill(filler)
    host.run("gc")
    assert not filler.exists() and answers(host.url)


def test_rollback_status_and_restart_work_on_a_full_disk(filler, promoted):
    fill(filler)
    promoted.run("rollback")
    assert answers(promoted.url) and promoted.server()["generation"] == "1"
    pids = promoted.server_pids()
    fill(filler)
    promoted.run("restart")
    assert answers(promoted.url) and promoted.server_pids() != pids


def test_destroy_works_on_a_full_disk(filler, host):
    fill(filler)
    host.run("destroy", "--yes")
    assert (host.server_pids(), list(host.root.iterdir())) == ([], [])


def test_a_full_disk_is_reported_once_and_the_watch_goes_on(filler, host, told):
    fill(filler)
    eventually(told.read)
    assert open_alerts(host) == ["disk-full"]
    host.kill_servers()
    eventually(lambda: answers(host.url))
    eventually(lambda: told.count() == 3)  # the crash, and its end

    filler.unlink()
    eventually(lambda: told.count() == 4)
    assert open_alerts(host) == []


def test_a_read_only_disk_is_reported_once_and_the_rebuild_follows_when_it_is_over(host, told):
    pids, commit = host.server_pids(), host.upstream.commit()
    host.age(days=40)
    with read_only(host.root):
        assert [host.check(), host.check()] == [1, 1]
        eventually(told.read)
        assert (open_alerts(host), told.count()) == (["read-only"], 1)
        assert answers(host.url) and host.server_pids() == pids
    eventually(lambda: told.count() == 2)
    assert host.check() == 0
    assert (host.server()["commit"], open_alerts(host)) == (commit, [])


@contextmanager
def runaway_log(path):
    """Take each block as soon as it is free."""
    script = f"exec >> {path}; while :; do cat /dev/zero 2>/dev/null; sleep 0.002; done"
    with subprocess.Popen(["sh", "-c", script]) as writer:
        try:
            eventually(lambda: shutil.disk_usage(path.parent).free == 0)
            yield
        finally:
            writer.kill()


def test_the_reserve_outlasts_a_program_that_keeps_the_disk_full(filler, promoted):
    with runaway_log(promoted.root / "runaway"):
        for _ in range(3):
            promoted.run("rebuild", expect=None)
        promoted.run("restart")
        promoted.run("rollback")
        assert answers(promoted.url) and promoted.server()["generation"] == "1"
        promoted.run("gc")
    (promoted.root / "runaway").unlink()


def test_a_job_gives_its_result_although_the_disk_fills_in_its_switch(filler, host):
    host.upstream.commit(load_seconds=2)
    rebuild = host.start("rebuild", "--json", real=False)
    eventually(lambda: host.state()["servers"]["chat"]["switch"])
    (events,) = sorted(host.root.glob("private/jobs/*.events"))[-1:]
    with events.open("ab") as file:  # to the end of its block, as a longer job's would be
        file.write(b"\n" * (-events.stat().st_size % 4096))
    with runaway_log(host.root / "runaway"):
        (run,) = host.finish(rebuild).json["hosts"]["box"]["runs"]
    (host.root / "runaway").unlink()
    assert run["outcomes"][-1]["verdict"] == "promoted" and host.server()["generation"] == "2"


def test_no_write_gives_the_reserve_to_a_program_that_takes_each_free_block(filler, host, monkeypatch):
    def and_then_fill(real):
        return lambda *given, **more: (real(*given, **more), fill(filler))[0]

    layout = Layout(host.root)
    state = load_state(layout)
    for name in ("unlink", "replace"):
        monkeypatch.setattr(Path, name, and_then_fill(getattr(Path, name)))
    fill(filler)
    for _ in range(20):
        with suppress(OSError):
            stored.with_the_reserve(layout, lambda: (host.root / "line").write_text("of a failed run"))
        state.generations_made += 1
        save_state(layout, state, None)
    monkeypatch.undo()
    assert load_state(layout).generations_made == 21
