"""Bad commits never serve, and the incumbent's clients never notice them."""

import pytest

from tests.lab.controller import Poller
from tests.lab.local import local_host

pytestmark = pytest.mark.xdist_group("rejections")


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with local_host(tmp_path_factory.mktemp("rejections")) as host:
        host.run("provision")
        host.before = host.server()
        yield host


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"no_compile": True}, "this commit does not compile"),
        ({"no_start": True}, "does not start: it ended with status 1 while loading"),
        ({"crash": True}, "crashed after loading: it was killed by SIGABRT"),
        ({"drop_flag": "--top-k"}, "does not accept `--top-k 40`, from the setting `top_k`"),
        ({"garble": True}, "wrong where the old one is right"),
        ({"slow_prompt": 3}, "got slower: its prompt speed"),
        ({"slow_generation": 3}, "got slower: its generation speed"),
    ],
)
def test_a_bad_commit_is_rejected_with_its_cause(host, fault, cause):
    host.upstream.commit(**fault)
    with Poller(host.before["url"]) as client:
        rejected = host.run("rebuild", expect=3)
    assert cause in rejected.err and "goes on serving version 1" in rejected.err
    assert client.answered and not client.failed
    status = host.status()
    assert status["servers"]["chat"]["pid"] == host.before["pid"]
    assert status["last_run"]["verdict"] == "rejected"
    assert len(list((host.root / "builds").iterdir())) == 1


def test_a_commit_that_never_finishes_loading(host):
    host.upstream.commit(hang=True)
    host.write(gate={"load_timeout": "3s"})
    assert "was not ready after 3 s" in host.run("rebuild", expect=3).err
    host.write(gate={"load_timeout": None})


def test_an_upstream_that_cannot_be_reached(host):
    away = host.upstream.path.with_name("away")
    (host.upstream.path / ".git").rename(away)
    (host.upstream.path / ".git").mkdir()
    try:
        assert "Cannot fetch" in host.run("rebuild", expect=1).err
    finally:
        away.replace(host.upstream.path / ".git")
    assert host.server()["pid"] == host.before["pid"]
