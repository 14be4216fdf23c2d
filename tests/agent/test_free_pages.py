"""In a VM that gives its free pages away, the launcher gets them back ahead of the engine."""

import os

import pytest

from llamawright.agent.system import free_pages
from llamawright.agent.system.free_pages import BATCH, LEAST_AVAILABLE

# A real balloon's, and the same without reporting.
REPORTING, SILENT = (f"01100{bit}01{'0' * 24}1{'0' * 31}\n" for bit in "10")


def test_only_a_balloon_that_reports_free_pages_counts(tmp_path):
    assert not free_pages.are_reported(tmp_path / "no driver")
    (balloon := tmp_path / "virtio3").mkdir()
    for features, reported in ((SILENT, False), (REPORTING, True)):
        (balloon / "features").write_text(features)
        assert free_pages.are_reported(tmp_path) == reported


@pytest.mark.parametrize(
    ("taken", "available", "touched"),
    [(0, 100 * BATCH, 1), (2, 100 * BATCH, 3), (2, LEAST_AVAILABLE + 1, 2), (2, LEAST_AVAILABLE, 0)],
)
def test_it_keeps_one_batch_ahead_of_the_engine_while_memory_is_plentiful(monkeypatch, taken, available, touched):
    """This process is the engine too, and really takes the memory."""
    touches, cache = [], []
    touch, wait_until = free_pages._touch_a_batch, free_pages.wait_until

    def engine_goes_on(*arguments):
        if len(cache) < taken:
            cache.append(b"x" * (BATCH + BATCH // 8))
        return wait_until(*arguments)

    monkeypatch.setattr(os, "sched_setscheduler", lambda *_: None)
    monkeypatch.setattr(free_pages.orphans, "start", lambda work: work())
    monkeypatch.setattr(free_pages, "_touch_a_batch", lambda: touches.append(touch()))
    monkeypatch.setattr(free_pages, "wait_until", engine_goes_on)
    free_pages.fetch_for(os.getpid(), lambda: available - len(cache) // 2)
    assert len(touches) == touched
