"""The watch under real systemd. Each test costs a guest, so each tells a longer story."""

import time

import pytest

from tests.lab.accidents import answers, closed_window, lose_a_cpu_feature
from tests.lab.controller import eventually, is_healthy
from tests.lab.owner import QUICK_WATCH, Messages, alerts_in, came_and_went, let_the_watch_look, open_alerts
from tests.lab.ssh_host import ROOT, SERVER

pytestmark = pytest.mark.system

WATCH = "llamawright-box-watch.service"


@pytest.fixture
def told(box):
    messages = Messages(box.guest.root / "srv/told", "/srv/told")
    box.write(watch=QUICK_WATCH, notify=messages.notifier)
    return messages


def provision(box, told):
    box.run("provision")
    box.settle()
    told.forget()


def wait_for_looks(box, seconds=5):
    let_the_watch_look(box.guest.root / ROOT.lstrip("/"), seconds)


def server_pids(box):
    return box.guest.run("pgrep -f '[/]bin/llama-server.* --port'", check=False).stdout.split()


def findings(box):
    return [finding["id"] for finding in box.run("doctor", "--json").json["findings"]]


def assert_no_unit_has_failed(box):
    assert "llamawright" not in box.guest.run("systemctl list-units --failed --no-legend").stdout


def test_a_frozen_server_is_restarted_and_one_whose_cpu_lost_a_feature_is_rebuilt_at_once(box, told):
    box.write(rebuild={"window": closed_window()})
    provision(box, told)
    box.guest.run("systemctl stop llamawright-box-check.timer")  # so that only the watch can start the check
    box.settle()
    wait_for_looks(box, 0)
    (frozen,) = server_pids(box)
    box.guest.run(f"kill -STOP {frozen}")
    eventually(lambda: frozen not in server_pids(box) and answers(box.url))
    eventually(lambda: alerts_in(box.runs_and_alerts()) == came_and_went("hung"))
    eventually(lambda: told.count() == 2)

    def lose_a_feature_while_rebuilds_rest(state):
        lose_a_cpu_feature(state)
        state["last_run"].update(verdict="inconclusive", setbacks=8)

    box.settle()  # or a job could save the state over this edit
    box.edit_state(lose_a_feature_while_rebuilds_rest)
    box.guest.run(f"systemctl kill --signal=KILL {SERVER}")
    eventually(lambda: ["CPU features -SVE"] in [run["reasons"] for run in box.runs()])
    assert answers(box.url)
    eventually(lambda: alerts_in(box.runs_and_alerts())[-1][1] == "unchanged")  # which costs less to ask than `status`
    eventually(lambda: open_alerts(box) == [])
    box.settle()
    assert_no_unit_has_failed(box)


def test_a_crash_loop_is_reported_once_and_status_and_doctor_agree_with_the_watch(box, told):
    script = 'if test -e /srv/broken; then exit 127; fi; exec "$0" "$@"'
    box.write(servers={"chat": {"wrapper": ["/bin/sh", "-c", script]}})
    provision(box, told)
    at_first = findings(box)
    box.guest.run(f"touch /srv/broken; systemctl kill --signal=KILL {SERVER}")
    eventually(told.read)
    wait_for_looks(box, 10)
    ((alert, _),) = alerts_in(box.runs_and_alerts())
    assert alert in ("down", "crashed") and told.count() == 1
    assert open_alerts(box) == [alert] and findings(box).count(alert) == 1

    box.guest.run("rm /srv/broken")
    eventually(lambda: answers(box.url))
    eventually(lambda: alerts_in(box.runs_and_alerts()) == came_and_went(alert))
    eventually(lambda: told.count() == 2)
    assert (open_alerts(box), findings(box)) == ([], at_first)

    box.guest.run("systemctl stop llamawright-box-check.timer")
    box.settle()  # a check that has begun would start the watch again
    box.guest.run(f"systemctl stop {WATCH}")
    assert "watch" in findings(box) and not box.status()["watched"]
    box.run("provision")
    eventually(lambda: box.status()["watched"])
    box.run("destroy", "--yes")
    assert "llamawright" not in box.guest.run("systemctl list-units --all").stdout


def test_a_server_that_was_stopped_either_way_stays_so(box, told):
    provision(box, told)
    box.guest.run(f"systemctl stop {SERVER}")
    wait_for_looks(box)
    assert server_pids(box) == []
    box.run("start")
    assert answers(box.url)

    box.run("stop")
    box.guest.reboot()
    wait_for_looks(box)
    assert server_pids(box) == [] and box.server()["stopped"]
    assert_no_unit_has_failed(box)

    box.run("start")
    assert answers(box.url)
    box.guest.reboot()
    eventually(lambda: is_healthy(box.url))
    wait_for_looks(box)
    assert alerts_in(box.runs_and_alerts()) == []


def test_an_idle_server_is_neither_kept_awake_nor_woken_nor_unloaded_with_its_model_gone(box, told):
    box.write(servers={"chat": {"idle_unload": "5s"}})  # longer than the time between probes
    provision(box, told)
    eventually(lambda: server_pids(box) == [])
    loaded_at = f"systemctl show --value --property=ExecMainStartTimestampMonotonic {SERVER}"
    before = box.guest.run(loaded_at).stdout
    wait_for_looks(box, 7)
    assert (box.guest.run(loaded_at).stdout, server_pids(box), told.read()) == (before, [], [])
    assert box.server()["unloaded"] and box.server()["healthy"]

    eventually(lambda: answers(box.url))
    pids = server_pids(box)
    box.guest.run("mv /srv/model.gguf /srv/elsewhere")
    time.sleep(10)
    assert server_pids(box) == pids != []
    eventually(lambda: answers(box.url))
