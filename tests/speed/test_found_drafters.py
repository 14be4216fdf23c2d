"""A whole search that finds heads on the local Hub, on the stand-in engine."""

import json

import pytest

from tests.lab import gguf
from tests.lab.hub import Hub
from tests.speed.conftest import all_but


@pytest.mark.slow
def test_the_head_that_wins_serves_until_the_model_changes_and_the_loser_is_deleted(local, tmp_path):
    def files():
        return {path.name for path in local.root.glob("models/*/*")}

    levers, requests = tmp_path / "levers", tmp_path / "mine.jsonl"
    levers.write_text(json.dumps({"llama.cpp": 8, "--spec-type draft-eagle3": 0.3, "--spec-type draft-mtp": 1.5}))
    requests.write_text("".join(f'"Request {number}"\n' for number in range(8)))
    contents = {
        "m-Q6_K": gguf.dense(),
        "m-Q8_0": gguf.dense(),
        "mtp-m": gguf.head("mtp"),
        "eagle3-m": gguf.head("eagle3"),
    }
    with Hub() as hub:
        hub.add("a/b", {f"{name}.gguf": gguf.write(tmp_path / name, *each, bits=2) for name, each in contents.items()})
        chat = {"model": "hf:a/b:Q6_K", "context": 2048, "environment": {"LEVERS": levers}}
        local.write(hf_endpoint=hub.url, servers={"chat": chat}, gate={"skip": ["long-prompt"], "tolerance": 50})
        local.run("provision")
        skip = ",".join(all_but("drafters", "speculation"))
        rows = local.run("tune", "--workload", requests, "--skip", skip, "--json").json["rows"]
        findings = {row["change"]["speculation"]: row["finding"] for row in rows if row["lever"] == "drafters"}
        assert findings == {"mtp": "no gain", "eagle3": "kept"}
        tuned = local.server()
        assert tuned["tuning"]["values"]["draft"] == "hf:a/b/eagle3-m.gguf" and "draft-eagle3" in tuned["argv"]
        assert files() == {"m-Q6_K.gguf", "eagle3-m.gguf"}

        hub.requests.clear()
        assert local.run("provision", "--json").json["changed"] is False
        local.run("gc")
        commit = local.upstream.commit()
        local.run("rebuild")
        rebuilt = local.server()
        assert (rebuilt["commit"], rebuilt["tuning"], hub.requests) == (commit, tuned["tuning"], [])
        assert "--model-draft" in rebuilt["argv"] and rebuilt["healthy"]

        local.write(servers={"chat": {"model": "hf:a/b:Q8_0"}})
        local.run("provision")
        assert not {"--model-draft", "--spec-type"} & set(local.server()["argv"])
