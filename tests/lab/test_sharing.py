from contextlib import ExitStack

from tests.lab.sharing import shared_by_workers


def test_the_first_makes_it_the_last_removes_it_and_a_latecomer_makes_it_again(tmp_path):
    events = []

    def use():
        return shared_by_workers(tmp_path, lambda: events.append("made") or {"a": 1}, lambda: events.append("removed"))

    with ExitStack() as second:
        with use():
            assert second.enter_context(use()) == {"a": 1}
        assert events == ["made"]
    with use():
        assert events == ["made", "removed", "made"]
