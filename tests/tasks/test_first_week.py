"""What a new user does after the first provision."""

import json
import shutil

import pytest
import requests

from tests.lab.controller import eventually
from tests.lab.door import ask, give_a_door
from tests.lab.hub import Hub
from tests.lab.ports import free_port


def name_in_the_api(host):
    return requests.get(f"{host.url}/v1/models").json()["data"][0]["id"]


def test_plan_list_history_and_status_tell_one_story(serving):
    assert name_in_the_api(serving) == "chat"
    assert serving.run("plan", "--json").json.items() >= {"settings": [], "commands": {}}.items()
    before = serving.server()["argv"]
    serving.write(rebuild={"keep": 2}, servers={"chat": {"top_k": 20, "context": "2k"}})
    plan = serving.run("plan", "--json", host=False).json
    assert {each["setting"]: (each["now"], each["wanted"]) for each in plan["settings"]} == {
        "rebuild.keep": (None, "2"),
        "servers.chat.top_k": ("40", "20"),
        "servers.chat.context": (None, "2048"),
    }
    shown = serving.run("plan", "box", host=False).out
    assert "~ servers.chat.top_k: 40 -> 20" in shown and "- llama-server" in shown and "--top-k 20" in shown

    serving.run("provision")
    command = plan["commands"]["chat"]
    assert (command["now"][1:], command["wanted"][1:]) == (before[1:], serving.server()["argv"][1:])
    stock = serving.run("list", "--json").json
    assert [(each["generation"], each["role"]) for each in stock["generations"]] == [
        ("2", "serving"),
        ("1", "rollback"),
    ]
    (model,), (build,) = stock["models"], stock["builds"]
    assert (model["size"], model["is_ours"], build["generations"]) == (serving.model.stat().st_size, False, ["1", "2"])
    assert stock["generations"][0]["size"] == model["size"] + build["size"] < stock["size"]
    assert "(yours)" in serving.run("list").out
    assert (
        " 2        promoted" in serving.run("history").out and "has the model model.gguf" in serving.run("status").out
    )

    serving.run("rollback", "--to", "1")
    assert "top_k: 40 -> 20" in serving.run("plan").out  # though the stored host file is the same
    shutil.rmtree(serving.folder / "data/llamawright/controller")  # as on a new controller
    assert "healthy" in serving.run("status", host=False).out


def test_status_shows_a_jobs_progress(local):
    provision = local.start("provision", real=False)
    eventually(lambda: local.status().get("progress"))
    local.finish(provision)
    local.settle()
    assert local.status()["progress"] is None


@pytest.mark.parametrize("has_door", [False, True])
def test_a_key_of_ones_own_is_used_and_changed(local, has_door):
    door = give_a_door(local) if has_door else None

    def status_with(key):
        return requests.get(f"{local.url}/props", headers={"Authorization": f"Bearer {key}"}).status_code

    local.write(servers={"chat": {"api_key": {"env": "MINE"}}})
    assert "$MINE is empty" in local.run("provision", expect=2).err and not (local.root / "builds").exists()
    said = ""
    for key, other in (("hush-1", "hush-2"), ("hush-2", "hush-1")):
        local.environment["MINE"] = key
        done = local.run("provision", "--debug")
        said += done.out + done.err
        assert (status_with(key), status_with(other)) == (200, 401)
        assert local.run("provision", "--json").json["changed"] is False
    assert not door or ask(door, "chat", local.run("connect", "--json").json["api_key"]).ok
    assert "hush" not in said + json.dumps([local.state(), local.history()]) + local.run("logs", "--agent").out


def test_a_tilde_in_args_is_the_home_folder(local, tmp_path):
    local.environment["HOME"] = str(tmp_path)
    local.write(servers={"chat": {"args": ["--lora", "~/a.gguf,~/b~/c.gguf"]}})
    local.run("provision")
    assert local.server()["argv"][-1] == f"{tmp_path}/a.gguf,{tmp_path}/b~/c.gguf"


def test_plan_refuses_a_root_that_provision_would(controller, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/thesis.txt").touch()
    for root, cause in ((tmp_path, "is not ours"), (tmp_path / "work/thesis.txt/a", "is no folder")):
        controller.write(local=True, root=root, servers={"chat": {"model": "/a.gguf", "port": free_port()}})
        assert cause in controller.run("plan", expect=2).err


def test_advise_estimates_a_repository_that_would_be_converted(local):
    config = {"num_hidden_layers": 30, "hidden_size": 576, "num_attention_heads": 9, "num_key_value_heads": 3}
    with Hub() as hub:
        hub.add("lab/a", {"config.json": json.dumps(config).encode(), "model.safetensors": bytes(2_000_000)})
        local.write(hf_endpoint=hub.url)
        choices = local.run("advise", "--model", "lab/a", "--context", "1k", "--json").json["choices"]
    best = choices[-1]
    assert (best["source"], best["weights"], best["cache"]) == ("hf:lab/a:Q8_0", 1_062_500, 30 * 1024 * 3 * 128 * 2)
