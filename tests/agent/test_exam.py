from dataclasses import replace
from types import SimpleNamespace

import pytest

from llamawright.agent.errors import Wrong
from llamawright.agent.gate.checks.check import KNOWN_ANSWERS, USERS, Check, Result
from llamawright.agent.gate.checks.client import CheckClient, Reply
from llamawright.agent.gate.exam import Exam
from llamawright.agent.gate.policy import Policy, Purpose
from llamawright.agent.measure.divergence import mean_divergence
from llamawright.agent.spec import GateSpec
from llamawright.agent.store.layout import Layout
from llamawright.agent.store.state import load_state
from tests.lab.controller import CHECKOUT
from tests.lab.reporter import Notes

HOST = SimpleNamespace(spec=SimpleNamespace(gate=GateSpec()), reporter=Notes())


def generation():
    return load_state(Layout(CHECKOUT / "tests/fixtures/format-1")).generations["1"]


def giving(kind, question, grade, fault=""):
    return Check(kind, question, lambda _: Result(grade, fault))


def taken(checks, warn=print, candidate=None):
    exam = Exam(checks, candidate or generation(), Policy(Purpose.UPDATE), HOST, warn)
    exam.run(CheckClient(None))
    return exam


def test_what_goes_into_a_bug_report_has_none_of_the_users_checks():
    checks = [giving(USERS, "my diary", "wrong", "it said no"), giving(KNOWN_ANSWERS, "France?", "wrong", "Lyon")]
    incumbent = generation()
    incumbent.checks_passed = [check.name for check in checks]
    with pytest.raises(Wrong, match=r"(?s)my diary: it said no.*France") as raised:
        taken(checks).judge(incumbent, None)
    assert raised.value.shareable.splitlines()[1:] == ["known-answers: France?: Lyon", "(and a private check)"]


def test_an_error_counts_wherever_the_incumbent_answered_at_all():
    incumbent = generation()
    assert taken([giving("json-schema", "q", "wrong")], candidate=incumbent).judge(None, None) == ["json-schema: q"]
    assert taken([giving("json-schema", "q", "wrong")]).judge(incumbent, None) == ["json-schema: q"]
    with pytest.raises(Wrong, match="answered 500"):
        taken([giving("json-schema", "q", "error", "answered 500")]).judge(incumbent, None)


@pytest.mark.parametrize(("right", "is_said"), [(1, True), (2, False)])
def test_a_reranker_that_does_no_better_than_chance_is_said_to(right, is_said):
    candidate, warnings = generation(), []
    candidate.settings = replace(candidate.settings, kind="reranking")
    checks = [giving(KNOWN_ANSWERS, str(number), "right" if number < right else "wrong") for number in range(3)]
    taken(checks, warnings.append, candidate).judge(generation(), None)
    assert any("no better than chance" in warning for warning in warnings) == is_said


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ("<think>Paris?</think>Lyon", "Lyon"),
        ("Paris?</think>Lyon", "Lyon"),
        ("<think>It is Paris, or", ""),
        ("<|channel>thought\nParis?<channel|>Lyon", "Lyon"),
        ("<|channel|>analysis<|message|>Paris?<|end|><|start|>assistant<|channel|>final<|message|>Lyon", "Lyon"),
    ],
)
def test_a_thought_that_is_left_in_the_content_is_not_the_answer(content, text):
    reply = Reply.of({"usage": {"completion_tokens": 9}, "choices": [{"message": {"content": content}}]}, 32)
    assert (reply.text, reply.leak) == (text, content) and "Paris" in reply.thought


def test_divergence_ignores_a_common_factor_and_sees_tokens_that_one_side_lacks():
    reference = {"a": 0.7, "b": 0.1, "c": 0.05}
    assert mean_divergence([reference], [{token: 0.9 * share for token, share in reference.items()}]) < 1e-9
    assert mean_divergence([reference], [{"x": 0.7, "y": 0.1, "z": 0.05}]) > 0.4
