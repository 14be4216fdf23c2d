"""import-command --running, on processes that the tests start."""

import os
import subprocess
from contextlib import contextmanager

import pytest
import requests
import yaml

from tests.lab.controller import eventually, is_healthy
from tests.lab.ports import free_port


@contextmanager
def by_hand(argv, port, folder, **variables):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, cwd=folder, env={"PATH": os.defpath} | variables, **quiet) as process:
        try:
            eventually(lambda: is_healthy(f"http://127.0.0.1:{port}"))
            yield process
        finally:
            process.kill()


def imported(controller, port):
    """Other tests' servers may be running too."""
    result = controller.run("import-command", "--running", "--local", "--json", "--debug", host=False)
    assert "hush" not in result.out + result.err
    servers = yaml.safe_load(result.json["text"])["servers"]
    return next(server for server in servers.values() if server.get("alias") == f"a b {port}")


def test_its_arguments_variables_and_folder_are_read_and_it_is_taken_over_with_every_key(local, tmp_path):
    program, port = local.upstream.build_by_hand(tmp_path / "by-hand"), free_port()
    argv = [program, "-m", local.model.name, "--port", str(port), "-a", f"a b {port}", "--api-key", "hush-1"]
    with by_hand([*argv, "--api-key", "hush-2"], port, tmp_path, LLAMA_ARG_CTX_SIZE="2048", EDITOR="vi") as theirs:
        server = imported(local, port)
        assert server == {
            "model": str(local.model),
            "listen": "127.0.0.1",
            "port": port,
            "api_key": True,
            "alias": f"a b {port}",
            "context": 2048,
        }
        assert "import-command --running" in local.run("init", "--host", "new", "--dry", host=False).err
        local.write(servers={"chat": server})
        local.run("provision", "--yes")
        assert theirs.wait(10) is not None
    for key, status in (("hush-1", 200), ("hush-2", 200), ("other", 401)):
        assert requests.get(f"{local.url}/props", headers={"Authorization": f"Bearer {key}"}).status_code == status
    local.run("destroy", "--yes")
    subprocess.run(["pkill", "-f", str(program)], check=True)  # which has brought theirs back


@pytest.mark.system
def test_a_path_is_followed_out_of_a_container_and_an_unpublished_port_stays_private(local, tmp_path):
    program, port = local.upstream.build_by_hand(tmp_path / "by-hand"), free_port()
    (tmp_path / "my models").mkdir()
    local.model.rename(tmp_path / "my models/a.gguf")
    inside = f"{program} -m /mnt/a.gguf --host 0.0.0.0 --port {port} -a 'a b {port}'"
    script = f"mount --bind '{tmp_path}/my models' /mnt && exec {inside}"
    with subprocess.Popen(["unshare", "--mount", "--net", "sh", "-c", script], stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: subprocess.run(["pgrep", "-f", f"^{program}"], capture_output=True).stdout)
            server = imported(local, port)
        finally:
            process.kill()
    assert (server["model"], server["listen"]) == (f"{tmp_path}/my models/a.gguf", "127.0.0.1")


@pytest.mark.parametrize("words", [[], ["--running", "--file", "a"], ["--running", "--local", "--ssh", "a@b"]])
def test_it_takes_one_source_and_one_machine(controller, words):
    assert "either" in controller.run("import-command", *words, expect=2).err
