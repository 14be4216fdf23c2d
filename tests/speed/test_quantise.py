"""Other quantisations, measured for the owner to choose from. The stand-in's speed follows a type's bits."""

import json
from pathlib import Path

import pytest
import yaml

pytestmark = pytest.mark.slow
QUESTION = "What is the capital of France?"


def test_the_table_recommends_the_fastest_that_is_right_and_the_choice_is_the_owners(two_engines):
    host = two_engines
    lines = [{"prompt": f"{QUESTION} ({number})", "expect": "Paris", "max_tokens": 16} for number in range(8)]
    host.requests.write_text("\n".join(map(json.dumps, lines)))
    host.worth({"llama.cpp": 60})
    host.write(servers={"chat": {"environment": {"LEVERS": host.beside_the_model("levers")}}})
    host.run("provision")
    before = host.server()
    words = ["quantise", "--workload", host.requests, "--types", "q6_k,Q3_K,IQ1_S,X9"]
    assert "would get or make" in host.run(*words, "--dry").err and not any(host.root.glob("models/*"))

    table = host.run(*words, "--json").json
    served, six, three, one, unknown = table["files"]
    assert table["recommended"] == "Q3_K" and "Cannot quantise to X9" in unknown["note"]
    assert one["speedup"]["value"] > three["speedup"]["value"] > six["speedup"]["value"]
    assert served["right"] == three["right"] == three["same"] == 8 and one["right"] == one["same"] == 0
    assert host.server()["pid"] == before["pid"]

    shown = host.run("quantise", "--workload", host.requests, "--types", "Q3_K").out
    (made,) = host.root.glob("models/*/model-as-Q3_K.gguf")
    made_at = made.stat().st_mtime_ns
    assert QUESTION.encode() in made.read_bytes()  # the stand-in's importance matrix
    host.write(**yaml.safe_load(shown[shown.index("servers:\n") :]))
    host.run("provision")
    assert Path(host.server()["model"]) == made and made.stat().st_mtime_ns == made_at
    assert list(host.root.glob("models/*/*")) == [made] and not host.run("provision", "--json").json["changed"]


def test_a_new_host_makes_the_file_that_its_host_file_names(local):
    local.write(servers={"chat": {"model": {"source": str(local.model), "quantise": "IQ4_XS"}}})
    local.run("provision")
    assert local.server()["model"].endswith("model-as-IQ4_XS.gguf")
    assert local.server()["model_origin"].endswith("model.gguf as IQ4_XS") and local.server()["healthy"]
    local.upstream.commit()
    local.run("rebuild")
    assert len(list(local.root.glob("models/*"))) == 1
