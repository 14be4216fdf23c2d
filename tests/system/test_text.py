"""Text stays text: what a setting says is what the real process gets, under real systemd."""

import json
import random

import pytest

from tests.lab.awkward import awkward
from tests.lab.upstream import tiny_gguf

pytestmark = pytest.mark.system


def words_in(box, path):
    return bytes.fromhex(box.guest.run(f"od -An -v -tx1 {path}").stdout).decode().rstrip("\0").split("\0")


@pytest.mark.parametrize("rounds", [2, pytest.param(40, marks=pytest.mark.extended)])
def test_any_text_reaches_the_server_unchanged(box, rounds):
    box.guest.run("chmod 700 /home/llama")  # so that the model's path goes into a unit, as a mount
    box.write(gate={"probation": 0, "skip": ["long-prompt", "tool-call", "json-schema"]})
    for seed in range(rounds):
        dice = random.Random(seed)
        model = f"/home/llama/{awkward(dice)}/{awkward(dice)}.gguf"
        tiny_gguf(box.guest.root / model[1:])
        chat = {
            "model": model,
            "alias": awkward(dice),
            "chat_template_kwargs": json.dumps({awkward(dice): awkward(dice)}, ensure_ascii=False),
            "override_tensors": [awkward(dice)],
            "args": [word for _ in range(25) for word in ("--samplers", awkward(dice))],
            "environment": {f"TEXT_{number}": awkward(dice) for number in range(25)},
            "wrapper": ["env", f"WRAPPED={(wrapped := awkward(dice))}"],
        }
        box.write(servers={"chat": chat})
        server = box.run("provision", "--json").json["servers"]["chat"]
        argv = words_in(box, f"/proc/{server['pid']}/cmdline")
        assert argv[-50:] == chat["args"], seed
        for flag, value in (
            ("--alias", chat["alias"]),
            ("--chat-template-kwargs", chat["chat_template_kwargs"]),
            ("--override-tensor", chat["override_tensors"][0]),
            ("--model", server["model"]),
        ):
            assert argv[argv.index(flag) + 1] == value, seed
        environment = dict(each.split("=", 1) for each in words_in(box, f"/proc/{server['pid']}/environ"))
        assert environment.items() >= (chat["environment"] | {"WRAPPED": wrapped}).items(), seed
        assert server["model_origin"] == model
    assert box.guest.run("find / -xdev -name pwned").stdout == ""
