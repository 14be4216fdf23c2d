"""A server that dies is started again. Its owner hears once, and once more when it is over."""

import shutil
import time
from pathlib import Path

import pytest

from tests.lab.accidents import answers, closed_window, lose_a_cpu_feature
from tests.lab.controller import eventually
from tests.lab.inbox import Inbox
from tests.lab.owner import alerts_in, came_and_went, let_the_watch_look, metric
from tests.lab.upstream import compiler_of

pytestmark = pytest.mark.slow


def break_for_good(host, broken_programs):
    broken_programs.write_text(host.server()["argv"][0])
    host.kill_servers()


def test_a_server_that_dies_is_reported_and_counted(host, told):
    host.kill_servers()
    host.check()
    eventually(lambda: answers(host.url))
    eventually(told.read)
    eventually(lambda: alerts_in(host.history()) == came_and_went("crashed"))
    let_the_watch_look(host.root, 1)
    assert told.count() == 2 and all("chat" in message for message in told.read())
    assert host.server()["restarts"] == metric(host.root, "restarts_total", server="chat") == 1


def test_a_server_that_keeps_dying_is_restarted_with_no_check_and_reported_once(host, told):
    def is_seen_to_be_back():
        return metric(host.root, "restarts_total", server="chat") == deaths and metric(host.root, "up", server="chat")

    deaths = 0
    while deaths < 4:
        host.kill_servers()
        deaths += 1
        eventually(is_seen_to_be_back)  # one that dies sooner counts as down
    assert answers(host.url)
    assert told.count() == 1
    eventually(lambda: alerts_in(host.history()) == came_and_went("crashed"))
    eventually(lambda: told.count() == 2)
    assert host.server()["restarts"] == 4


def test_a_server_that_cannot_start_is_reported_once_and_again_when_it_is_back(broken_programs, host, told):
    break_for_good(host, broken_programs)
    host.check(), host.check()
    eventually(told.read)
    let_the_watch_look(host.root, 8)  # several tries
    assert (told.count(), alerts_in(host.history())) == (1, [("down", "failed")])

    broken_programs.write_text("")
    eventually(lambda: answers(host.url))
    eventually(lambda: alerts_in(host.history()) == came_and_went("down"))
    let_the_watch_look(host.root, 1)
    assert told.count() == 2


def test_status_and_the_metrics_agree_with_the_watch(broken_programs, host, told):
    def gauges():
        return metric(host.root, "up", server="chat"), metric(host.root, "alert", alert="down", server="chat") or 0

    eventually(lambda: gauges() == (1, 0))
    status = host.run("status", "--json").json["hosts"]["box"]
    assert status["watched"] and status["alerts"] == [] and not status["servers"]["chat"]["ailment"]

    died_at = time.time()
    break_for_good(host, broken_programs)
    eventually(lambda: gauges() == (0, 1))
    status = host.run("status", "--json", expect=1).json["hosts"]["box"]
    (alert,) = status["alerts"]
    assert (alert["id"], alert["server"], status["servers"]["chat"]["healthy"]) == ("down", "chat", False)
    assert alert["cause"] and alert["fix"] and died_at - 1 <= alert["since"] <= time.time()

    broken_programs.write_text("")
    eventually(lambda: gauges() == (1, 0))
    assert host.run("status", "--json").json["hosts"]["box"]["alerts"] == []


def test_a_ping_notifier_gets_a_heartbeat_and_only_failures_while_the_server_is_down(broken_programs, bare):
    def paths():
        return [request.path for request in inbox.received]

    with Inbox() as inbox:
        bare.write(watch={"heartbeat": 2}, notify={"type": "ping", "url": inbox.ping})
        bare.run("provision")
        inbox.received.clear()
        eventually(lambda: len(paths()) >= 3)
        assert set(paths()) == {"/ping"}

        break_for_good(bare, broken_programs)
        eventually(lambda: "/ping/fail" in paths())
        let_the_watch_look(bare.root)
        assert set(paths()[paths().index("/ping/fail") :]) == {"/ping/fail"}  # or the alarm would be cleared

        broken_programs.write_text("")
        eventually(lambda: paths()[-2:] == ["/ping", "/ping"])


def test_a_server_whose_cpu_lost_a_feature_is_rebuilt_although_rebuilds_are_resting(host):
    host.edit_state(lose_a_cpu_feature)
    host.edit_state(lambda state: state["last_run"].update(verdict="inconclusive", setbacks=8))
    host.kill_servers()
    host.check()
    eventually(lambda: answers(host.url))
    eventually(lambda: ["CPU features -SVE"] in [run["reasons"] for run in host.history()])


def test_a_server_whose_binary_is_gone_is_rebuilt_with_no_check_and_outside_the_window(bare):
    bare.write(rebuild={"window": closed_window()})
    first = bare.run("provision", "--json").json["servers"]["chat"]
    bare.settle()
    bare.upstream.commit()
    shutil.rmtree(Path(first["argv"][0]).parent)
    bare.kill_servers()
    eventually(lambda: answers(bare.url))
    eventually(lambda: bare.server()["healthy"])
    assert bare.server()["commit"] == first["commit"]


def test_a_servers_log_reaches_the_terminal_and_no_history_or_message(broken_programs, host, told):
    with (host.root / "logs/server-chat.log").open("a") as log:
        log.write("prompt: my diagnosis\n")
    break_for_good(host, broken_programs)
    eventually(lambda: any("is down" in message for message in told.read()))
    # A provision that comes while the watch is starting it does not start it too.
    eventually(lambda: "my diagnosis" in host.run("provision", expect=1).err)
    history = host.root / "history.jsonl"
    assert "my diagnosis" not in "".join([*told.read(), history.read_text(), (host.root / "state.json").read_text()])
    assert history.stat().st_mode & 0o777 == 0o600


def test_a_failed_probation_does_not_wait_for_a_compile(promoted):
    promoted.upstream.commit(compile_seconds=301.5)
    rebuild = promoted.start("rebuild", real=False)
    eventually(lambda: compiler_of(301.5))
    for _ in range(3):
        eventually(lambda: answers(promoted.url))
        let_the_watch_look(promoted.root, 0)
        promoted.kill_servers()
    eventually(lambda: promoted.state()["servers"]["chat"]["current"] == "1", 200)  # before the compile ends
    promoted.finish(rebuild, expect=1)


def test_provision_and_doctor_say_that_nobody_would_be_told(local, told):
    def doctor_says_so():
        return any(
            each["id"] == "no-notifier" and local.name in each["cause"]
            for each in local.run("doctor", "--json").json["findings"]
        )

    local.name = "unheard"  # since doctor sees the other tests' hosts too
    local.file = local.file.rename(local.file.with_stem(local.name))
    assert "tells nobody" in local.run("provision").err and doctor_says_so()
    local.write(notify=told.notifier)
    assert "tells nobody" not in local.run("provision").err and not doctor_says_so()
