"""Whether a second copy fits beside the incumbent."""

from dataclasses import replace

import pytest

from llamawright.agent.hardware.gpu import Gpu
from llamawright.agent.layout import Layout
from llamawright.agent.sizing.copies import has_room, own_weights
from llamawright.agent.state import load_state
from tests.lab.controller import CHECKOUT

SAMPLE = load_state(Layout(CHECKOUT / "tests/fixtures/format-1")).generations["1"]
INCUMBENT = replace(SAMPLE, model=replace(SAMPLE.model, size=10))
NEW_MODEL = replace(INCUMBENT, model=replace(INCUMBENT.model, identity="another"))


@pytest.mark.parametrize(
    ("candidate", "private", "gpus", "fits"),
    [
        (INCUMBENT, 2, (), True),
        (INCUMBENT, 12, (), False),
        (NEW_MODEL, 2, (), False),
        (INCUMBENT, 2, (Gpu("card", "8.6", 12, 5, 0),), True),
        (INCUMBENT, 2, (Gpu("card", "8.6", 12, 7, 0),), False),
    ],
    ids=["mapped weights are shared", "repacked ones are not", "nor is another model", "half a card", "most of a card"],
)
def test_with_8_to_spare(candidate, private, gpus, fits):
    assert has_room(own_weights(candidate, INCUMBENT), {"RssAnon": private}, 8, gpus) == fits
