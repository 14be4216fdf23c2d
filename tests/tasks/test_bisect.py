"""Finding the commit that brought a fault."""

import itertools

import pytest

from llamawright.agent.builds.git import Commit
from llamawright.agent.gate.bisection import _public, narrow
from tests.lab.controller import Poller


def test_the_culprit_is_named_alone_unless_the_commit_that_does_not_build_hides_it():
    commits = [Commit(str(number), "") for number in range(32)]
    for first_bad, broken in itertools.product(range(32), range(31)):
        tried = []

        def judge(commit, first_bad=first_bad, broken=broken, tried=tried):
            tried.append(number := int(commit.id))
            return "does not build" if number == broken else "slow" if number >= first_bad else "none"

        expected = [broken, broken + 1] if broken in (first_bad - 1, first_bad) else [first_bad]
        assert [int(each.id) for each in narrow(commits, "slow", judge)] == expected and len(tried) <= 10


def test_the_report_shows_only_values_that_are_plainly_numbers_or_choices():
    given = ("--top-k", "40", "--reasoning-budget-message", "Dear diary, enough", "--log-file", "/home/me/my notes")
    assert _public(given) == ["--top-k", "40", "--reasoning-budget-message", "...", "--log-file", "..."]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("symptom", "fault", "first_bad"),
    [
        pytest.param("slow", {"slow_generation": 2.5}, 20, marks=pytest.mark.extended),
        pytest.param("wrong", {"garble": True}, 6, marks=pytest.mark.extended),  # a runbook's test finds such a one too
    ],
)
def test_one_among_32_is_found_while_the_incumbent_serves(local, upstream, tmp_path, symptom, fault, first_bad):
    private = {"alias": "my-own-alias", "environment": {"MINE": "hunter2-hunter2"}}
    local.write(servers={"chat": private}, gate={"tolerance": 30})
    local.run("provision")
    before = local.server()
    assert "No commit has been rejected" in local.run("bisect", expect=2).err
    commits = [upstream.commit(no_compile=n == 15, **(fault if n >= first_bad else {})) for n in range(32)]
    local.run("rebuild", expect=3)

    with Poller(before["url"], completions=False) as client:
        found = local.run("bisect", "--json", "--file", "issue.md").json
    assert ([each["id"] for each in found["culprits"]], found["symptom"]) == ([commits[first_bad]], symptom)
    assert {each["commit"]["id"]: each["symptom"] for each in found["probes"]}[commits[15]] == "does not build"
    assert not client.failed and local.server() == before and len(list(local.root.glob("builds/*"))) == 1
    report = (tmp_path / "issue.md").read_text()
    assert commits[first_bad] in report and "--top-k 40" in report
    assert not any(secret in report for secret in ("my-own-alias", "hunter2", str(tmp_path)))


@pytest.mark.slow
def test_it_asks_before_stopping_the_server_and_says_when_there_is_no_fault(serving, upstream):
    upstream.commit()
    assert "no branch, tag or commit `b9`" in serving.run("bisect", "--bad", "b9", expect=2).err
    assert "shows no fault" in serving.run("bisect", "--bad", "master", expect=1).err
    serving.write(gate={"side_by_side": False})
    assert "stop `chat` for each trial" in serving.run("bisect", "--bad", "b1002", expect=2).err
