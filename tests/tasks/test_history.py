"""What has happened on a host: in the terminal, as a page, and for Prometheus."""

import os
import re
import signal
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from prometheus_client.parser import text_string_to_metric_families

from llamawright.agent.measure.ratios import Ratio
from llamawright.agent.store.history import Outcome, Run, append
from tests.lab.controller import CHECKOUT
from tests.lab.past import write_history
from tests.lab.upstream import tiny_gguf

NASTY = '<script>alert("x")<!--&amp;[red]\\.gguf'


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_each_change_shows_with_its_cause_and_names_stay_text(local, upstream, tmp_path):
    (tmp_path / "collector").mkdir()
    local.write(textfile_folder=tmp_path / "collector", servers={"chat": {"model": tiny_gguf(tmp_path / NASTY)}})
    local.run("provision")
    upstream.commit(slow_generation=0.4)
    local.run("rebuild"), local.run("rollback")
    upstream.commit(slow_generation=3)
    local.run("rebuild", expect=3)

    stored = local.root / "history.jsonl"  # other tests share the machine
    stored.write_text(stored.read_text().replace('"busy": false', '"busy": true'))
    assert re.search(r"rolled back +llama.cpp b1001 +[\d./ ]+ rollback", local.run("history").out)  # no yardstick
    stored.write_text(stored.read_text().replace('"busy": true', '"busy": false'))
    history = local.run("history").out
    assert re.search(r"generation +[▂-▆]█[▂-▆] ", history) and "The build got slower" in history
    assert re.search(r"rolled back +llama.cpp b1001 .* / -\d\d%", history)
    assert re.search(
        r"box +healthy +[\d.]+ MiB +llama.cpp b1001 \w{7} +0 h +[\d./ ]+ rejected +\d{4}-", local.run("status").out
    )

    local.run("report")
    page = Page(tmp_path / "report.html")
    assert NASTY in page.text and "The build got slower" in page.text and page.tags.count("circle") == 8
    assert "script" not in page.tags and not page.attributes & {"src", "href"}

    metrics = tmp_path / "collector/llamawright-box.prom"
    samples = {family.name: family.samples for family in text_string_to_metric_families(metrics.read_text())}
    assert [each.labels["verdict"] for each in samples["llamawright_last_run_verdict"] if each.value] == ["rejected"]
    assert samples["llamawright_generation_info"][0].labels["model"] == NASTY
    assert samples["llamawright_build_timestamp_seconds"][0].value == local.server()["built_at"]
    assert len(samples["llamawright_tokens_per_second"]) == 2
    local.run("destroy", "--yes")
    assert not metrics.exists()


def test_ten_years_are_all_in_the_report_and_a_host_that_fails_costs_only_its_part(local, tmp_path):
    local.root.mkdir()
    write_history(local.root / "history.jsonl", 3653)
    (tmp_path / "hosts/gone.yaml").write_text("ssh: 127.0.0.1:1\nservers: {chat: {model: /a.gguf}}")
    local.run("report", "--host", "box,gone", host=False, expect=1)
    page = Page(tmp_path / "report.html")
    assert page.tags.count("li") == 3653 and "Cannot reach" in page.text
    assert len(local.run("history", "--json").json["runs"]) == 20


def test_both_attempts_of_a_run_are_shown_and_count_as_one_run(local, tmp_path):
    local.root.mkdir()
    for day in range(1, 8):
        serving = {"generation": str(day), "build": f"llama.cpp b{day}"}
        settings = Outcome("chat", "promoted", speeds={"generation": 10.0 * day}, **serving)
        commit = Outcome("chat", "rejected", "It got slower.", commit="c" * 40, **serving)
        commit.speeds = {"generation": 5.0 * day}
        commit.ratios = {"generation": Ratio(0.5, 0.4, 0.6, 9)}
        append(local.root / "history.jsonl", Run("rebuild", ["asked for by hand"], day * 86400, [settings, commit]))

    shown = local.run("history").out
    assert re.search(r"generation +[▁-█]{7}  70.0 tokens/s", shown)
    assert re.search(r"promoted +llama.cpp b7 +70.0 +\+17% .*\n.* rejected +c{9} +35.0 +-50% ", shown)

    local.run("report")
    page = Page(tmp_path / "report.html")
    assert page.tags.count("li") == page.tags.count("circle") == 14
    assert "70.0 generation tokens/s" in page.text
    assert "2 earlier runs" in page.text


def test_a_server_that_is_working_is_not_called_dead_and_one_that_is_stuck_is(serving):
    pid = serving.server()["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        assert serving.run("status", "--json", expect=1).json["hosts"]["box"]["state"] == "down"
    finally:
        os.kill(pid, signal.SIGCONT)
    serving.model.with_suffix(".gguf.deaf").touch()
    assert re.search(r"box +busy", serving.run("status").out)
    serving.model.with_suffix(".gguf.deaf").unlink()


def test_logs_follows_a_build_that_has_yet_to_start(local):
    following = local.start("logs", "--build", "--follow")
    try:
        local.run("provision")
        assert any("llama-server" in line for line in following.stdout)
    finally:
        following.send_signal(signal.SIGINT)
    local.finish(following)


def test_help_imports_nothing_but_the_tasks():
    command = [sys.executable, "-X", "importtime", "-m", "invoke", "--help", "provision"]
    imported = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=True).stderr
    assert set(re.findall(r"\| +(llamawright\.\w+|rich|jinja2|paramiko)$", imported, re.MULTILINE)) == {
        "llamawright.tasks"
    }


def test_a_night_is_one_timeline_and_the_report_ends_a_removed_servers_line(local, tmp_path):
    def promoted(server, generation, **more):
        return Outcome(server, "promoted", generation=generation, speeds={"generation": 9.0}, **more)

    def alert(at, headline, verdict, cause):
        outcome = Outcome("chat", verdict, cause, generation="1")
        return Run("watch", [headline], at, [outcome], alert="crashed", headline=headline)

    longer = "context 8192 -> 32768"
    local.root.mkdir()
    for run in (
        Run("provision", ["applied"], 86400, [promoted("chat", "1"), promoted("trial", "2")]),
        alert(90000, "`chat` crashed", "failed", "Its process <ended>."),
        Run("provision", ["applied", longer], 90060, [Outcome("chat"), promoted("trial", "3", reasons=[longer])]),
        alert(90120, "`chat` is well again", "unchanged", "This is over: `chat` crashed."),
        Run("remove", [], 2 * 86400, [Outcome("trial")], headline="`trial` was removed"),
    ):
        append(local.root / "history.jsonl", run)

    shown = local.run("history").out
    assert re.findall(r"\d\d:\d\d +(\w+) +\d* +(\w+)", shown) == [
        ("chat", "promoted"),
        ("trial", "promoted"),
        ("chat", "alert"),
        ("trial", "promoted"),
        ("chat", "recovered"),
        ("trial", "removed"),
    ]
    assert shown.count("When") == shown.count(longer) == 1

    local.run("report")
    text = (tmp_path / "report.html").read_text()
    _, of_chat, of_trial = text.split("<section>")
    assert longer not in of_chat and '<b class="recovered">' in of_chat and "No longer served" not in of_chat
    assert "No longer served" in of_trial and "<b>9.0</b>" not in of_trial and "<b>9.0</b>" in of_chat
    assert len(set(re.findall(r"\d{4}(?=-\d\d-\d\d)", of_trial))) == 1  # its chart does not reach today
    assert "`" not in Page(tmp_path / "report.html").text and "&lt;ended&gt;" in text
