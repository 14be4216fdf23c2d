"""Seeded years of commands, commits and accidents, in which the real agent must keep its promises."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import hypothesis
import pytest
from hypothesis.stateful import run_state_machine_as_test

from tests.year.household import CLIENTS
from tests.year.promises import Broken
from tests.year.replay import shortest_account
from tests.year.rules import STEPS, Rules, see_out

pytestmark = pytest.mark.system

FEWEST_EVENTS = 50
NOT_EVENTS = ("minutes", "days_unchecked", "edit", "new_years_eve")
TRIES = 20
SETTINGS = hypothesis.settings(
    max_examples=1,
    stateful_step_count=STEPS,
    phases=[hypothesis.Phase.generate],
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
    verbosity=hypothesis.Verbosity.quiet,
)


@pytest.mark.parametrize("seed", (1001, 1002))  # with systemd, and without
def test_a_few_years(seed, tmp_path, record_property):
    keep_the_promises(seed, tmp_path, record_property)


@pytest.mark.parametrize("seed", range(2000, 2002))
def test_a_few_years_with_a_door(seed, tmp_path, record_property):
    keep_the_promises(seed, tmp_path, record_property, has_door=True)


@pytest.mark.extended
@pytest.mark.parametrize("has_door", [False, True])
@pytest.mark.parametrize("seed", range(200))
def test_two_hundred_years(seed, has_door, tmp_path, record_property):
    keep_the_promises(seed, tmp_path, record_property, has_door)


def keep_the_promises(seed, folder, record_property, has_door=False):
    years = []
    try:
        year = full_year(seed, folder, years, has_door)
    except Broken as broken:
        pytest.fail(shortest_account(folder, years[-1], broken), pytrace=False)
    assert events_in(year) >= FEWEST_EVENTS
    assert not has_door or len(year.machine.door.served) == len(CLIENTS)
    record_property("year", {"events": dict(year.counts), "verdicts": dict(year.witness.inbox.verdicts)})


def full_year(seed, folder, years, has_door):
    """Hypothesis cuts some runs short. Those must keep the promises too, but they do not count."""
    has_systemd = seed % 3 != 0  # left to Hypothesis, every host had it
    for attempt in range(TRIES):
        with ExitStack() as exits:

            @hypothesis.seed(seed * TRIES + attempt)
            def new_rules(exits=exits):
                fixed = {"has_systemd": has_systemd, "has_door": has_door, "has_named_keys": has_door and seed % 4 > 1}
                return Rules(Path(tempfile.mkdtemp(dir=folder)), exits, years, **fixed)

            run_state_machine_as_test(new_rules, settings=SETTINGS)
            if events_in(years[-1]) >= FEWEST_EVENTS:
                see_out(years[-1])
                break
    return years[-1]


def events_in(year):
    return sum(count for name, count in year.counts.items() if name not in NOT_EVENTS)
