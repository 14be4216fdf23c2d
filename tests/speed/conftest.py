import json

import pytest

from llamawright.agent.tuning.levers import LEVER_NAMES
from tests.lab.door import give_a_door
from tests.lab.upstream import Upstream


def all_but(*levers):
    return [name for name in LEVER_NAMES if name not in levers]


@pytest.fixture
def two_engines(local, tmp_path):
    """Slow enough that a busy test machine blurs no difference, with the fewest requests that will do."""
    local.other = Upstream(tmp_path / "ik", "ik_llama.cpp")
    local.write(engine={"name": "auto", "other": local.other.path}, gate={"skip": ["long-prompt"]})
    local.write(servers={"chat": {"context": 2048}})  # too short for `long-context`, which takes longest
    give_a_door(local)  # without which the other engine is only suggested
    local.requests = tmp_path / "mine.jsonl"
    local.requests.write_text("".join(f'"Request {number}"\n' for number in range(8)))
    local.worth = lambda levers: local.beside_the_model("levers").write_text(json.dumps(levers))
    return local
