import json
import shutil
import threading
from datetime import datetime, time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from llamawright.agent import history
from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.history import Outcome, Run
from llamawright.agent.measure.ratios import Ratio
from llamawright.agent.operations import notifications, rebuild
from llamawright.agent.operations.changes import Rebuild, StoreNotifiers
from llamawright.agent.request import Notifier
from llamawright.agent.spec import RebuildSpec
from llamawright.agent.state import LastRun, load_state
from llamawright.agent.system import packages
from llamawright.agent.upkeep import timing
from llamawright.agent.upkeep.calendar import is_within, next_after
from llamawright.agent.upkeep.notify import notify

SLOWER = Outcome(
    "chat", "rejected", "It got slower.", speeds={"prompt": 40}, ratios={"prompt": Ratio(0.8, 0.7, 0.85, 12)}
)
RUN = Run("rebuild", ["kernel 1 -> 2"], outcomes=[Outcome("other", "promoted"), SLOWER])


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("daily", "2026-12-26"),
        ("weekly", "2026-12-28"),
        ("monthly", "2027-01-01"),
        ("quarterly", "2027-01-01"),
        ("Sun *-*-1..7 04:00", "2027-01-03 04:00"),
    ],
)
def test_schedules(schedule, expected):
    if " " in schedule and not shutil.which("systemd-analyze"):
        with pytest.raises(BadInput, match="needs systemd"):
            next_after(schedule, 0)
    else:
        assert (
            next_after(schedule, datetime(2026, 12, 25, 12).timestamp()) == datetime.fromisoformat(expected).timestamp()
        )


def test_a_window_may_span_midnight():
    assert [is_within("22:00-6:00", time(hour)) for hour in (21, 22, 3, 6)] == [False, True, True, False]
    assert [is_within("02:00 - 06:00", time(hour)) for hour in (1, 2, 6)] == [False, True, False]


@pytest.mark.parametrize(("idle_ticks", "expected"), [(95, None), (40, "the machine is in use")])
def test_a_machine_that_is_often_off_waits_until_it_is_idle(make_host, monkeypatch, idle_ticks, expected):
    ticks = iter([(0, 0), (idle_ticks, 100)])
    monkeypatch.setattr(timing, "_cpu_ticks", lambda: next(ticks))
    host = make_host(rebuild=RebuildSpec(often_off=True, idle_for=1))
    assert timing.reason_to_wait(host) == expected


@pytest.mark.parametrize(
    ("setbacks", "hours_ago", "rests"), [(1, 0, False), (2, 3, True), (2, 5, False), (40, 170, False)]
)
def test_runs_that_reach_no_verdict_come_ever_less_often(make_host, setbacks, hours_ago, rests):
    host = make_host()
    host.state.last_run = LastRun(datetime.now().timestamp() - hours_ago * 3600, "failed", "", setbacks)
    assert (timing.reason_to_wait(host) is not None) == rests


@pytest.fixture
def inbox():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            server.received[self.path] = (self.headers, body)
            self.send_response(500 if "broken" in self.path else 200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.url = {}, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_every_notifier_gets_one_message_and_a_broken_one_only_warns(make_host, inbox, tmp_path):
    notifiers = (
        Notifier("webhook", f"{inbox.url}/broken-secret"),
        Notifier("ntfy", f"{inbox.url}/topic", token="tk"),
        Notifier("webhook", f"{inbox.url}/hook"),
        Notifier("ping", f"{inbox.url}/uuid"),
        Notifier("command", command=("tee", str(tmp_path / "told"))),
    )
    host = make_host()
    notifications.apply(host, StoreNotifiers(notifiers))
    assert (
        notifications.pending(host, StoreNotifiers(notifiers)) == []
        and host.layout.notifiers.stat().st_mode & 0o077 == 0
    )
    notify(host, RUN)
    headers, text = inbox.received["/topic"]
    assert (headers["Title"], headers["Authorization"]) == ("box: rebuild rejected", "Bearer tk")
    for words in ("kernel 1 -> 2", "It got slower.", "40.0 tokens/s, 0.80", "downtime: 0.0 s"):
        assert words in text and words in (tmp_path / "told").read_text()
    assert json.loads(inbox.received["/hook"][1])["verdict"] == "rejected"
    assert "/uuid/fail" in inbox.received
    assert host.reporter.warnings == ["The webhook notification failed (500)."]


def test_a_torn_line_of_history_costs_no_other(tmp_path):
    path = tmp_path / "history.jsonl"
    history.append(path, RUN)
    with path.open("a") as file:
        file.write('{"action": "reb')
    history.append(path, RUN)
    assert history.read(path) == [RUN, RUN]


@pytest.mark.parametrize(("text", "cause"), [('{"format": 99}', "has format 99"), ('{"form', "is damaged")])
def test_state_that_cannot_be_understood_is_refused(make_host, text, cause):
    layout = make_host().layout
    layout.state.write_text(text)
    with pytest.raises(Failure, match=cause):
        load_state(layout)


@pytest.mark.parametrize(("dry", "naps"), [(True, 0), (False, 2)])
def test_only_a_real_check_waits_for_a_package_upgrade(make_host, monkeypatch, dry, naps):
    busy, slept = iter([True, True, False]), []
    monkeypatch.setattr(packages, "manager_is_busy", lambda: next(busy))
    monkeypatch.setattr("time.sleep", slept.append)
    host = make_host()
    assert rebuild.pending(host, Rebuild(if_due=True, dry=dry)) == []
    assert len(slept) == naps and any("package upgrade" in note for note in host.reporter.notes) == dry
