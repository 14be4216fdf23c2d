"""What the gate holds a candidate's answers to, for each purpose. Both sides are stand-in servers."""

import contextlib
import json
import os
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from llamawright.agent.errors import Inconclusive, Wrong
from llamawright.agent.gate import answers
from llamawright.agent.gate.policy import Policy, Purpose
from llamawright.agent.measure.client import Client
from llamawright.agent.servers.state import ServerState
from llamawright.agent.spec import GateSpec
from llamawright.agent.store.history import Outcome
from llamawright.agent.store.layout import Layout
from tests.agent.test_exam import generation
from tests.lab.ports import free_port
from tests.lab.reporter import Notes
from tests.lab.under_test import EngineUnderTest
from tests.lab.upstream import STANDIN, Faults, tiny_gguf

pytestmark = pytest.mark.xdist_group("answers")  # or each worker would start its own incumbent
UPDATE, TUNING, OWNERS_CHANGE = Purpose.UPDATE, Purpose.TUNING, Purpose.OWNERS_CHANGE


@contextlib.contextmanager
def standin(folder, *arguments, **faults):
    """Run it from its source, which saves the build."""
    commit = json.dumps({"dialect": "llama.cpp", "faults": vars(Faults(**faults))})
    constants = {
        "COMMIT_JSON": commit,
        "ENABLED": [],
        "GIT_COMMIT": "",
        "GIT_COUNT": "",
    }
    constants["TEXTS"] = {"GGML_CPU_ARM_ARCH": ""}
    (folder / "configured.py").write_text("".join(f"{name} = {value!r}\n" for name, value in constants.items()))
    command = ["env", f"PYTHONPATH={folder}", sys.executable, "-B", os.fspath(STANDIN / "server")]
    with EngineUnderTest("llama.cpp", command, tiny_gguf(folder / "model.gguf")).serve("-np", 2, *arguments) as server:
        yield Client("127.0.0.1", server.port)


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    with standin(tmp_path_factory.mktemp("sound")) as client:
        yield client


@pytest.fixture
def trial(sound, tmp_path, monkeypatch):
    """The incumbent is of an older release: it has a record of no check, unless the test gives it one."""

    def run(purpose, *, in_service=sound, in_turns=False, passed=(), gate=None, settings=None, first=False, **faults):
        monkeypatch.setattr(answers, "state_of", lambda *_: ServerState.PAUSED if in_turns else ServerState.RUNNING)
        incumbent, candidate, outcome = None if first else generation(), generation(), Outcome("chat")
        if incumbent:
            incumbent.checks_passed = incumbent.checks_answered = list(passed)
        if purpose is not UPDATE:
            candidate.settings = replace(candidate.settings, **settings or {"threads": 77})
        host = SimpleNamespace(
            spec=SimpleNamespace(gate=GateSpec(**gate or {})), reporter=Notes(), layout=Layout(tmp_path)
        )
        taken = answers.Answers(host, candidate, incumbent, Policy.of(purpose, incumbent, candidate), outcome)
        with standin(tmp_path, *(["--spec-type", "ngram-mod"] if settings else []), **faults) as client:
            taken.take(client)
        taken.judge(None if first else in_service)
        return outcome

    return run


@pytest.mark.parametrize(
    ("fault", "said"), [({"skew": 0.2}, "probabilities differ"), ({"dead_cache": True}, "cache is dead")]
)
def test_tuning_may_not_cost_what_the_owners_own_change_may(trial, fault, said):
    with pytest.raises(Wrong, match=said):
        trial(TUNING, **fault)
    assert said in " ".join(trial(OWNERS_CHANGE, **fault).warnings)


def test_drafts_that_tuning_adds_must_be_right_though_the_incumbent_has_none(trial):
    with pytest.raises(Wrong, match="with drafts it answered"):
        trial(TUNING, settings={"speculation": "ngram-mod"}, gate={"skip": ("concurrency",)}, garble_when="drafting")


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        ({"stale_system": True}, "system-message: .* another client's"),
        ({"cut_later_calls": True}, "tool-call: .* after a tool's result"),
        ({"garble_when": "together", "garble_after": 32}, "concurrency: count at length"),
        ({"no_probabilities": True}, "reports no probabilities"),
    ],
)
def test_a_fault_in_what_clients_really_send_is_rejected(trial, fault, said):
    with pytest.raises(Wrong, match=said):
        trial(UPDATE, **fault)


def test_a_sound_build_passes_every_check(trial):
    outcome = trial(UPDATE)
    assert (outcome.unbound, outcome.warnings, outcome.divergence) == ([], [], 0)


@pytest.mark.parametrize(
    ("fault", "said"), [({"stale_system": True}, "system-message"), ({"garble": True}, "known-answers")]
)
def test_not_even_a_first_generation_may_leak_or_talk_nonsense(trial, fault, said):
    with pytest.raises(Wrong) as raised:
        trial(OWNERS_CHANGE, first=True, **fault)
    assert f"gate.skip: [{said}]" in raised.value.fix
    trial(OWNERS_CHANGE, first=True, gate={"skip": (said,)}, **fault)


@pytest.mark.parametrize(
    ("purpose", "circumstances"),
    [
        (UPDATE, {}),
        (UPDATE, {"in_turns": True, "passed": ["long-prompt: recall a word"]}),
        (OWNERS_CHANGE, {"passed": ["long-prompt: recall a word"]}),
    ],
)
def test_want_of_time_lets_no_fault_through(trial, purpose, circumstances):
    with pytest.raises(Wrong, match="long-prompt"):
        trial(purpose, gate={"check_limit": 0}, garble_when="long", **circumstances)


def test_want_of_time_does_not_skip_the_probabilities(trial):
    with pytest.raises(Wrong, match="probabilities differ"):
        trial(UPDATE, in_turns=True, gate={"check_limit": 0}, skew=0.2)


@pytest.mark.parametrize("fault", [{"skew": 0.2}, {"cut_later_calls": True}])
@pytest.mark.parametrize("is_gone", [True, False])
def test_an_incumbent_that_fails_meanwhile_excuses_nothing(trial, tmp_path_factory, fault, is_gone):
    with standin(tmp_path_factory.mktemp("spoilt")) as spoilt:
        spoilt._json("/spoil", {"now": True})
        with pytest.raises(Inconclusive, match="old version stopped answering"):
            skip = () if "skew" in fault else ("probabilities",)
            trial(
                UPDATE, in_service=Client("127.0.0.1", free_port()) if is_gone else spoilt, gate={"skip": skip}, **fault
            )
