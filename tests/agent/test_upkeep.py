import shutil
from datetime import datetime, time

import pytest

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.measure.ratios import Ratio
from llamawright.agent.operations import rebuild
from llamawright.agent.operations.changes import Rebuild
from llamawright.agent.schedule import timing
from llamawright.agent.schedule.calendar import is_within, next_after
from llamawright.agent.spec import RebuildSpec
from llamawright.agent.store import history
from llamawright.agent.store.history import Outcome, Run
from llamawright.agent.store.state import LastRun, load_state
from llamawright.agent.system import load, packages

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
    monkeypatch.setattr(load, "_cpu_ticks", lambda: next(ticks))
    host = make_host(rebuild=RebuildSpec(often_off=True, idle_for=1))
    assert timing.reason_to_wait(host) == expected


@pytest.mark.parametrize(
    ("setbacks", "hours_ago", "rests"), [(1, 0, False), (2, 3, True), (2, 5, False), (40, 170, False)]
)
def test_runs_that_reach_no_verdict_come_ever_less_often(make_host, setbacks, hours_ago, rests):
    host = make_host()
    host.state.last_run = LastRun(datetime.now().timestamp() - hours_ago * 3600, "failed", "", setbacks)
    assert (timing.reason_to_wait(host) is not None) == rests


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
    assert rebuild.pending_rebuild(host, Rebuild(if_due=True, dry=dry)) == []
    assert len(slept) == naps and any("package upgrade" in note for note in host.reporter.notes) == dry
