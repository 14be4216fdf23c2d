import pytest

from llamawright.agent.errors import Wrong
from llamawright.agent.gate.exam import Exam
from llamawright.agent.layout import Layout
from llamawright.agent.measure.checks import KNOWN_ANSWERS, USERS, Check
from llamawright.agent.state import load_state
from tests.lab.controller import CHECKOUT
from tests.lab.reporter import Notes


def test_what_goes_into_a_bug_report_has_none_of_the_users_checks():
    checks = [Check(USERS, "my diary", lambda _: "it said no"), Check(KNOWN_ANSWERS, "France?", lambda _: "Lyon")]
    generation = load_state(Layout(CHECKOUT / "tests/fixtures/format-1")).generations["1"]
    generation.checks_passed = [check.name for check in checks]
    exam = Exam(checks, generation, Notes(), print)
    exam.run(None)
    with pytest.raises(Wrong, match=r"(?s)my diary: it said no.*France") as raised:
        exam.judge(generation, None)
    assert raised.value.shareable.splitlines()[1:] == ["known-answers: France?: Lyon", "(and a private check)"]
