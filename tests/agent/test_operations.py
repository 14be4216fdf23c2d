"""Handlers are found by name, so their types are held to the declarations here."""

from typing import get_type_hints

import pytest

from llamawright.agent.measure.work import Question, Work
from llamawright.agent.operations import changes, queries
from llamawright.agent.operations.operation import Change, Planned, Query
from llamawright.agent.store import codec


def declared_in(module):
    return [kind for kind in vars(module).values() if getattr(kind, "__module__", None) == module.__name__]


def types_of(function):
    hints = get_type_hints(function)
    return hints["asked"], hints["return"]


@pytest.mark.parametrize("query", declared_in(queries))
def test_a_querys_handler_takes_it_and_returns_its_result(query):
    assert issubclass(query, Query)
    assert types_of(query.handler(query.function)) == (query, query.result_type())


@pytest.mark.parametrize("change", declared_in(changes))
def test_a_changes_halves_take_it_and_return_its_result(change):
    assert issubclass(change, Change)
    assert types_of(change.handler(f"pending_{change.name}")) == (change, list[Planned])
    assert types_of(change.handler(f"apply_{change.name}")) == (change, change.result_type())


def test_a_token_travels_but_is_never_shown_and_makes_no_other_job():
    work = Work("mine", (Question({"messages": ["private words"]}),))
    tune = changes.Tune("chat", work, 60, hub_token="hf_secret")
    assert codec.decode(changes.Tune, codec.plain(tune)).hub_token == "hf_secret"
    assert "hf_secret" not in repr(tune) and "private words" not in repr(tune)
    assert tune.fingerprint() == changes.Tune("chat", work, 60).fingerprint()
    assert tune.fingerprint() != changes.Tune("chat", work, 61).fingerprint()
