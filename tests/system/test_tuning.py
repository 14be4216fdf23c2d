"""Tuning in the sandbox, over real SSH."""

import json

import pytest

from llamawright.agent.tuning.levers import LEVER_NAMES
from tests.lab.controller import eventually, is_healthy

pytestmark = pytest.mark.system


def test_a_tuned_server_comes_back_from_a_reboot_as_it_was_tuned(box, tmp_path):
    box.run("provision")
    (box.guest.root / "srv/model.gguf.levers").write_text(json.dumps({"llama.cpp": 10, "--flash-attn off": 0.1}))
    (box.guest.root / "srv/model.gguf.levers").chmod(0o644)
    (tmp_path / "mine.jsonl").write_text("".join(f'"Request {number}"\n' for number in range(8)))
    others = ",".join(set(LEVER_NAMES) - {"flash-attention"})
    assert box.run("tune", "--workload", tmp_path / "mine.jsonl", "--skip", others, "--json").json["adopted"]
    box.guest.reboot()
    eventually(lambda: is_healthy(box.url))
    process = f"/proc/{box.server()['pid']}"
    assert "--flash-attn\0off" in box.guest.run(f"cat {process}/cmdline").stdout
    assert "hugetlb=1" in box.guest.run(f"cat {process}/environ").stdout
    assert box.run("bench", "--depth", 128, "--rounds", 1, "--json").json["diagnoses"]["box"]["bandwidth"] > 0
