"""Several servers on a host, of each kind and on each engine, and a GPU that is expected."""

import re
import shutil

import pytest

from tests.lab import cards, gguf
from tests.lab.controller import eventually
from tests.lab.door import ANSWERED_BY, ask
from tests.lab.ports import free_port
from tests.lab.upstream import Upstream, tiny_gguf


@pytest.mark.slow
def test_each_kind_has_its_own_checks_and_they_share_builds_and_files(local, tmp_path):
    other = Upstream(tmp_path / "ik", "ik_llama.cpp")
    own = {"model": local.model}
    servers = {
        "chat": {"mmproj": tiny_gguf(tmp_path / "mmproj.gguf")},
        "embed": own | {"kind": "embedding", "port": free_port(), "engine": "ik_llama.cpp"},
        "rank": own | {"kind": "reranking", "port": free_port()},
    }
    local.write(engine={"other": other.path}, servers=servers)
    done = local.run("provision", "--json")
    served = done.json["servers"]
    assert done.err.count("!") == done.err.count("tells nobody") and len(list(local.root.glob("builds/*"))) == 2
    assert [each["engine"] for each in served.values()] == ["llama.cpp", "ik_llama.cpp", "llama.cpp"]
    assert [list(each["speeds"]) for each in served.values()] == [["prompt", "generation"], ["prompt"], ["prompt"]]
    assert "/v1/embeddings" in served["embed"]["curl"] and "/v1/rerank" in served["rank"]["curl"]
    assert "only those can be tuned" in local.run("bench", "--server", "rank", expect=2).err

    local.upstream.commit(garble=True), other.commit(garble=True)
    local.run("rebuild", expect=3)
    causes = {each["server"]: each["cause"] for each in local.history()[-1]["outcomes"]}
    assert "vision: red" in causes["chat"] and all("known-answers" in causes[name] for name in ("embed", "rank"))
    newer = other.commit()
    local.run("rebuild", expect=3)
    assert [each["commit"] == newer for each in local.status()["servers"].values()] == [False, True, False]


def test_a_gpu_that_is_not_used_fails_the_gate_and_status(local, tmp_path):
    tools, other = tmp_path / "bin", Upstream(tmp_path / "ik", "ik_llama.cpp")
    cards.nvidia_smi(tools, "A small card, 8.6, 2048, 1, 0"), cards.nvcc(tools, "13.0.88")
    local.environment["PATH"] = f"{tools}:{local.environment['PATH']}"
    model = gguf.write(tmp_path / "experts.gguf", *gguf.experts(count=100))
    local.write(
        engine={"name": "ik_llama.cpp", "source": other.path, "backend": "auto"},
        servers={"chat": {"model": model, "context": 4096}},
    )
    assert "fell back to the CPU" in local.run("provision", expect=1).err
    cards.nvidia_smi(tools, "A small card, 8.6, 2048, 1, 0", clients="pgrep -f llama-server")
    local.run("provision")
    assert "--gpu-layers 999 --n-cpu-moe 6" in " ".join(local.server()["argv"]) and local.server()["uses_gpu"]
    cards.nvidia_smi(tools, "A small card, 8.6, 2048, 1, 0")
    assert "not using the GPU" in local.run("status", expect=1).out


@pytest.mark.slow
def test_idle_unloading_brings_a_door_for_that_servers_port_alone(local):
    other = {"model": local.model, "port": free_port()}
    local.write(servers={"chat": {"idle_unload": 1, "inner_port": free_port()}, "other": other})
    assert "door" not in local.run("provision", "--json").json
    eventually(lambda: local.server()["unloaded"])
    assert ANSWERED_BY in ask(local.url).headers
    assert ANSWERED_BY not in ask(f"http://127.0.0.1:{other['port']}").headers
    local.write(servers={"chat": {"idle_unload": None}})
    local.run("provision")
    assert ANSWERED_BY not in ask(local.url).headers and not (local.root / "run/door").exists()


@pytest.mark.slow
def test_servers_on_different_commits_are_restored_and_one_that_is_missing_shows(local, upstream, tmp_path):
    local.write(servers={"two": {"model": local.model, "port": free_port()}}, gate={"tolerance": 50})
    local.run("provision")
    upstream.commit()
    local.run("rebuild"), local.run("rollback", "--server", "two")
    commits = {name: each["commit"] for name, each in local.status()["servers"].items()}
    shutil.copytree(tmp_path / "data", tmp_path / "kept")
    local.run("destroy", "--yes")
    shutil.copytree(tmp_path / "kept", tmp_path / "data", dirs_exist_ok=True)
    upstream.commit()

    local.write(servers={"two": {"args": ["--no-such-flag"]}})
    local.run("provision", "--restore", expect=1)
    (tmp_path / "hosts/bad.yaml").write_text("bogus: 1")
    table = local.run("status", "--host", "box,bad", host=False, expect=1).out
    assert re.search(r"box/chat +healthy .*\nbox/two +not serving.*\nbad +invalid", table)
    local.write(servers={"two": {"args": []}})
    served = local.run("provision", "--restore", "--json").json["servers"]
    assert {name: each["commit"] for name, each in served.items()} == commits and len(set(commits.values())) == 2
