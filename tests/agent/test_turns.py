"""What keeps a trial from taking the incumbent's place."""

from types import SimpleNamespace

import pytest

from llamawright.agent.errors import Inconclusive
from llamawright.agent.gate.gate import Gate
from llamawright.agent.gate.policy import Purpose
from llamawright.agent.spec import GateSpec
from llamawright.agent.store.history import Outcome
from llamawright.agent.store.layout import Layout
from llamawright.agent.store.state import Server, load_state
from llamawright.agent.tuning.trials import Trials
from tests.lab.controller import CHECKOUT


@pytest.fixture
def host(make_host, monkeypatch):
    """With a server that seems to run, and room for no other."""
    host = make_host(gate=GateSpec(side_by_side=False, max_downtime=100))
    host.state.generations["1"] = load_state(Layout(CHECKOUT / "tests/fixtures/format-1")).generations["1"]
    host.state.servers["chat"] = Server(current="1")
    monkeypatch.setattr(host.supervisor, "pid", lambda slot: 1)
    monkeypatch.setattr(host.supervisor, "stop", lambda slot: pytest.fail("it was stopped"))
    return host


def test_a_trial_that_turns_out_not_to_fit_needs_consent(host):
    setups = SimpleNamespace(host=host, base=SimpleNamespace(name="chat"), takes_a_turn=lambda values: True)
    setups.on_trial = lambda values: host.state.generations["1"]
    with pytest.raises(Inconclusive, match="--yes"), Trials(setups, may_stop=False, idle_period=None).started({}):
        pass


def test_the_limit_on_downtime_holds_for_all_of_a_runs_attempts(host, monkeypatch):
    monkeypatch.setattr("llamawright.agent.gate.gate.working_client", lambda *_, **__: None)
    outcome = Outcome("chat")
    with pytest.raises(Inconclusive, match=r"needs over 10\d s of downtime"):
        Gate(host, "chat", host.state.generations["1"], Purpose.UPDATE, outcome, earlier_downtime=100).judge()
    assert outcome.downtime == 0
