"""A full disk and a read-only one. Mounting them needs root."""

import subprocess
from contextlib import contextmanager, suppress

import pytest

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
