"""The main job, on this machine, with the stand-in engine."""

import json
import signal
import socket
import subprocess
from pathlib import Path

import pytest
import requests

from tests.lab.controller import eventually, is_healthy, run_printed_curl
from tests.lab.files import contents_under
from tests.lab.hub import Hub
from tests.lab.ports import free_port
from tests.lab.upstream import Upstream, tiny_gguf


def snapshot(folder):
    return {path: content for path, content in contents_under(folder).items() if path.suffix != ".log"}


def test_from_nothing_to_serving_and_back_to_nothing(local, tmp_path):
    awkward = ['{"a": "b c"}', "100%", "$HOME;`id`", "back\\slash", "two\nlines", "é"]
    local.write(servers={"chat": {"args": [word for value in awkward for word in ("--alias", value)]}})
    untouched = snapshot(tmp_path)
    assert "would compile llama.cpp" in local.run("provision", "--dry").err
    assert "Usage" in local.run("provision", "--help").out
    assert snapshot(tmp_path) == untouched

    first = local.run("provision", real=True)  # the later commands, on the warm Python, must agree with it
    assert "Paris" in run_printed_curl(first.out)
    assert "@reboot" in first.err
    server = local.run("status", "--json", host=False).json["hosts"]["box"]["servers"]["chat"]
    assert server["healthy"] and server["url"] in first.out and set(server["speeds"]) == {"prompt", "generation"}
    real_argv = Path(f"/proc/{server['pid']}/cmdline").read_text().rstrip("\0").split("\0")
    assert real_argv == server["argv"]
    assert real_argv[-11::2] == awkward

    local.settle()
    installed = snapshot(tmp_path)
    assert local.run("provision", "--json").json["changed"] is False
    for task in ("rebuild", "gc", "destroy"):
        assert "would" in local.run(task, "--dry").err
    assert local.run("rebuild", "--if-due").err == ""
    assert "--yes" in local.run("destroy", expect=2).err
    assert (snapshot(tmp_path), local.server()["pid"]) == (installed, server["pid"])
    assert "listening" in local.run("logs").out
    assert "llama-server" in local.run("logs", "--build").out

    tiny_gguf(local.root / "models/202510011200/mine.gguf")
    local.run("destroy", "--yes")
    assert not is_healthy(server["url"])
    assert [path.name for path in local.root.rglob("*")] == ["models", "202510011200", "mine.gguf"]
    assert local.model.exists()


def test_ik_with_a_key_a_gated_model_and_an_uploaded_draft(local, tmp_path):
    gguf, token = local.model.read_bytes(), "hf_secret_token"
    for part in (1, 2):
        tiny_gguf(tmp_path / f"hosts/draft-0000{part}-of-00002.gguf", size=3_000_000)
    with Hub() as hub:
        hub.add("own/gated", {"m-Q4_K_M.gguf": gguf}, token=token)
        local.environment["HF_TOKEN"] = token
        chat = {
            "model": ["/no/such.gguf", "hf:own/absent:Q4_K_M", "hf:own/gated:q4_k_m"],
            "draft": "upload:draft-00001-of-00002.gguf",
            "speculation": "mtp",
            "cache_reuse": 256,
            "api_key": True,
        }
        engine = {"name": "ik_llama.cpp", "source": Upstream(tmp_path / "ik", "ik_llama.cpp").path}
        local.write(hf_endpoint=hub.url, engine=engine, servers={"chat": chat})
        first = local.run("provision")
        assert not any("Authorization" in each.headers for each in hub.requests if each.server == "cdn")
    assert "with the model from hf:own/gated:q4_k_m" in first.out
    assert "passing over /no/such.gguf" in first.err and "`cache_reuse` is left out" in first.err
    assert "Paris" in run_printed_curl(first.out)
    server = local.server()
    assert requests.get(f"{server['url']}/props").status_code == 401
    draft = Path(server["argv"][server["argv"].index("--model-draft") + 1])
    assert sorted(path.stat().st_size for path in draft.parent.iterdir()) == [3_000_000] * 2

    local.settle()
    key = (local.root / "keys/chat").read_text().strip()
    holders = {path for path, content in snapshot(tmp_path).items() if key.encode() in content}
    assert {(path.name, path.stat().st_mode & 0o777) for path in holders} == {("chat", 0o600), ("chat.header", 0o600)}
    assert key not in first.out + first.err
    assert not any(token.encode() in content for content in snapshot(tmp_path).values())
    (tmp_path / "hosts/draft-00001-of-00002.gguf").unlink()
    assert local.run("provision", "--json").json["changed"] is False  # with the Hub and the upload both gone


def test_an_interrupted_compile_goes_on_and_is_attached_to(local, upstream):
    upstream.commit(compile_seconds=8)
    process = local.start("provision")
    eventually(lambda: (local.root / "work/build/configured").exists())
    process.send_signal(signal.SIGINT)
    assert "goes on" in local.finish(process, expect=130).err
    resumed = local.run("provision")
    assert "attached to the build job" in resumed.err
    assert resumed.err.count("built llama.cpp") == 1
    assert local.server()["healthy"]


def test_a_port_in_use_is_named_before_anything_is_compiled(local):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        local.write(servers={"chat": {"port": taken.getsockname()[1]}})
        assert "Address already in use" in local.run("provision", expect=1).err
    assert not local.root.exists()


def test_a_missing_compiler_is_named_with_its_command(local, tmp_path):
    (tmp_path / "bin").mkdir()
    for program in ("sh", "git", "cmake"):
        (tmp_path / "bin" / program).symlink_to(subprocess.getoutput(f"command -v {program}"))
    (tmp_path / "bin/apt-get").symlink_to("/bin/false")
    local.write(install_packages=False)
    local.environment["PATH"] = str(tmp_path / "bin")
    assert "sudo apt-get install build-essential" in local.run("provision", expect=1).err


@pytest.mark.parametrize(
    ("fault", "engine", "cause"),
    [
        ({"ignore_isa": True}, {}, "reports that it does not use"),
        ({}, {"cmake": {"GGML_NO_SUCH": "ON"}}, "has no CMake option GGML_NO_SUCH"),
    ],
)
def test_a_build_that_is_not_as_asked_is_refused(local, upstream, fault, engine, cause):
    upstream.commit(**fault)
    local.write(engine=engine)
    assert cause in local.run("provision", "--json", expect=1).json["error"]
    assert not any((local.root / "builds").iterdir())


def test_a_playbook_of_the_users_own(local, tmp_path):
    mark = tmp_path / "mark"
    own = {"run": f"echo once >> {mark}; echo [/said]", "unless": f"test -e {mark}", "name": "mine"}
    (tmp_path / "playbooks").mkdir()
    (tmp_path / "playbooks/provision.yaml").write_text(json.dumps({"steps": [own, own, {"run": "exit 7"}, "build"]}))
    local.run("provision", "--dry")
    assert not mark.exists()
    failed = local.run("provision", expect=1)
    assert "[/said]" in failed.err and "status 7" in failed.err
    assert mark.read_text() == "once\n"


def test_a_renamed_server_takes_over_its_port_only_once_it_works(local):
    local.run("provision")
    chat = local.settings["servers"].pop("chat")
    local.write(servers={"main": chat | {"args": ["--no-such-flag"]}})
    assert "--no-such-flag" in local.run("provision", expect=1).err
    assert local.server("chat")["healthy"]
    local.write(servers={"main": {"args": []}, "second": chat | {"port": free_port()}})
    local.run("provision")
    assert {name: each["healthy"] for name, each in local.status()["servers"].items()} == {"main": True, "second": True}
    assert "--server" in local.run("logs", expect=2).err
