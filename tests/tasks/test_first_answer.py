"""A first provision: a prebuilt archive serves at once, and models arrive while the engine compiles."""

import json
import os
import signal
import subprocess

import pytest

from llamawright.agent.services.supervisor import is_alive
from tests.lab.controller import Poller, eventually, is_healthy
from tests.lab.held_compile import HeldCompile
from tests.lab.hub import Hub
from tests.lab.ports import free_port
from tests.lab.releases import Releases, pack, programs_of
from tests.lab.upstream import Upstream

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    return pack(programs_of(Upstream(folder / "upstream"), folder / "build"), "b1001")


@pytest.fixture
def releases(local, archive):
    with Releases() as server:
        server.publish("b1001", archive)
        local.write(engine={"releases": server.url}, gate={"tolerance": 90})
        yield server


@pytest.fixture
def hub(local):
    with Hub() as server:
        local.write(hf_endpoint=server.url)
        yield server


def serves_its_own(host):
    state = host.state()
    return not state["generations"][state["servers"]["chat"]["current"]]["build"]["archive"] and not state["open_run"]


def test_the_archive_serves_until_the_compile_takes_over_whatever_comes_between(local, releases):
    local.upstream.commit(age_days=0)  # too young to have archives, or to be trusted
    held = HeldCompile(local)
    local.write(door={"port": free_port(), "api_key": False}, watch={"interval": 1})
    said = local.run("provision")
    assert "prebuilt archive serves for now" in said.err and "provision --host box --wait" in said.err
    assert "b1001 (prebuilt)" in said.out

    first = held.under_way()
    status = local.status()
    assert (status["running"], status["servers"]["chat"]["prebuilt"]) == ("compile", True) and status["progress"]
    assert local.run("provision", "--json").json["changed"] is False and is_alive(first)

    local.write(servers={"chat": {"top_k": 20}})
    assert "pausing the compile" in local.run("provision").err  # and it does not wait for it
    second = held.under_way(after=first)
    assert not is_alive(first)

    os.killpg(json.loads((local.root / "private/lock").read_bytes())["pid"], signal.SIGKILL)
    held.under_way(after=second)  # by the watch

    with Poller(local.url, every=0.5) as client:
        held.release()
        eventually(lambda: '"rebuild"' in (local.root / "history.jsonl").read_text())
    assert client.answered and not client.failed
    server = local.server()
    assert (server["prebuilt"], server["label"]) == (False, "b1001") and "20" in server["argv"]
    runs = [run for run in local.history() if run["action"] != "watch"]
    assert [run["outcomes"][-1]["verdict"] for run in runs] == ["promoted"] * 3
    assert runs[-1]["outcomes"][-1]["ratios"]  # it raced, as an update does
    assert sum("/tags/" in path for path in releases.requests) == 1


def test_a_script_can_wait_and_hears_of_a_compile_that_fails(local, releases, archive):
    local.upstream.commit(no_compile=True)
    releases.publish("b1002", archive)
    assert "does not compile" in local.run("provision", "--wait", expect=3).err
    status = local.status()
    server = status["servers"]["chat"]
    assert server["healthy"] and server["prebuilt"] and not server["awaits_own_build"] and not status["due"]


def test_one_rollback_undoes_a_takeover_though_an_archive_came_between(local, releases, tmp_path):
    program, port = local.upstream.build_by_hand(tmp_path / "by-hand"), local.settings["servers"]["chat"]["port"]
    command = [program, "-m", local.model, "--port", str(port), "--alias", "theirs"]
    subprocess.run(["setsid", "-f", *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    try:
        eventually(lambda: is_healthy(local.url))
        local.run("provision", "--yes", "--wait")
        assert serves_its_own(local) and local.server()["previous"]
        local.run("rollback")
        assert not local.status()["servers"] and is_healthy(local.url)
    finally:
        local.run("destroy", "--yes")
        subprocess.run(["pkill", "-9", "-f", f"^{program}"])


def test_an_archive_that_fails_the_gate_gives_way_to_the_compile(local, releases, tmp_path):
    broken = Upstream(tmp_path / "broken")
    broken.commit(no_start=True)
    releases.publish("b1001", pack(programs_of(broken, tmp_path / "build"), "b1001"))
    said = local.run("provision").err
    assert "The prebuilt archive failed" in said and "does not start" in said and "serves for now" not in said
    assert serves_its_own(local)


def test_a_model_is_downloaded_and_converted_while_the_engine_compiles(local, hub):
    hub.add("a/b", {"config.json": b"{}", "model.safetensors": b"weights"})
    hub.add("a/ready", {"m-Q8_0.gguf": local.model})
    servers = {"chat": {"model": "hf:a/ready:Q8_0"}, "made": {"model": "hf:a/b:Q4_K_M", "port": free_port()}}
    local.write(servers=servers)
    (local.folder / "playbooks").mkdir()
    (local.folder / "playbooks/files.yaml").write_text("steps: [toolchain, build, models]")
    held = HeldCompile(local)
    provision = local.start("provision", "--playbook", "files", "--json", real=False)
    held.under_way()
    eventually(lambda: local.state()["models"] and (local.root / "work/converted/unquantised.gguf").exists())
    held.release()
    steps = local.finish(provision).json["steps"]
    assert steps[-1] == {"step": "models", "changes": ["get hf:a/ready:Q8_0", "get hf:a/b:Q4_K_M"]}
    (made,) = local.root.glob("models/*/b-Q4_K_M.gguf")
    assert made.read_bytes().endswith(b"quantized to Q4_K_M\n") and len(held.pids()) == 1


@pytest.mark.extended
def test_nobody_waits_for_a_compile_that_began_beside_a_download(local, releases, hub):
    hub.add("a/b", {"m-Q8_0.gguf": local.model})
    local.write(servers={"chat": {"model": "hf:a/b:Q8_0"}})
    held = HeldCompile(local)
    assert "while the engine compiles" in local.run("provision").err
    held.under_way()
    assert local.server()["prebuilt"]

    local.run("cancel")
    assert "cancelled" in local.status()["rebuild_waits"]
    held.release()
    local.run("provision", "--wait")
    assert serves_its_own(local)

    local.run("rollback")
    assert local.check() == 0 and local.server()["prebuilt"]
    assert "stays on upstream's prebuilt archive" in local.run("status").out


@pytest.mark.extended
def test_destroy_ends_the_compile(local, releases):
    held = HeldCompile(local)
    local.run("provision")
    compiler = held.under_way()
    local.run("destroy", "--yes")
    eventually(lambda: not is_alive(compiler))
    assert not local.root.exists()


@pytest.mark.extended
def test_a_compile_beside_a_download_ends_with_its_job(local, hub):
    hub.add("a/b", {"m-Q8_0.gguf": local.model})
    local.write(servers={"chat": {"model": "hf:a/b:Q8_0"}})
    held = HeldCompile(local)
    provision = local.start("provision", real=False)
    compiler = held.under_way()
    eventually(lambda: local.state()["models"])
    os.kill(json.loads((local.root / "private/lock").read_bytes())["pid"], signal.SIGKILL)
    local.finish(provision, expect=1)
    eventually(lambda: not is_alive(compiler))
    held.release()
    hub.corrupt = True  # so the model must have been kept
    local.run("provision")
