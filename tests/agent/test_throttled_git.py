"""A git host that refuses downloads for a while."""

from types import SimpleNamespace

import pytest

from llamawright.agent.builds import git
from llamawright.agent.errors import Failure
from tests.lab.git_server import THROTTLED, WANTS_A_LOGIN, git_server
from tests.lab.reporter import Notes
from tests.lab.upstream import Upstream


@pytest.fixture(scope="module")
def upstream(tmp_path_factory):
    return Upstream(tmp_path_factory.mktemp("git") / "engine")


@pytest.fixture
def server(upstream, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_TERMINAL_PROMPT", "0")  # as in the build's sandbox
    monkeypatch.setenv("HOME", str(tmp_path))
    with git_server(upstream.path) as server:
        server.pauses = []
        monkeypatch.setattr(git, "time", SimpleNamespace(sleep=server.pauses.append))
        server.clone = git.Clone(server.url, tmp_path / "clone", Notes())
        yield server


@pytest.mark.parametrize("refusal", [THROTTLED, WANTS_A_LOGIN, (429, b""), (502, b"")])
def test_the_fetch_and_the_checkouts_own_download_are_tried_again(server, upstream, refusal):
    server.refusals += [refusal] * 2
    commit = server.clone.newest(None, (), 0, None)
    assert commit == upstream.head and server.pauses == [5, 15]
    server.refusals += [refusal]
    server.clone.check_out(commit)
    assert (server.clone.folder / "CMakeLists.txt").exists() and server.pauses == [5, 15, 5]


@pytest.mark.parametrize(
    ("refusal", "says", "is_tried_again"),
    [
        (THROTTLED, "is limiting anonymous downloads", True),
        (WANTS_A_LOGIN, "(?s)asks for a login.*private or does not exist", True),
        ((404, b""), "Check `engine.source`", False),
    ],
)
def test_a_refusal_that_lasts_is_named(server, refusal, says, is_tried_again):
    server.refusals += [refusal] * 99
    with pytest.raises(Failure, match=says):
        server.clone.newest(None, (), 0, None)
    assert bool(server.pauses) == is_tried_again
