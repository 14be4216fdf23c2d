"""A real llama-server that was started by hand becomes a host."""

import os
import shutil
import subprocess

import openai
import pytest
import yaml

from tests.lab.controller import Controller, eventually, is_healthy
from tests.lab.door import QUESTION
from tests.lab.engines import COMPILE_PATIENCE, host_ccache, repository
from tests.lab.ports import free_port

# The import takes every server on the machine, so no other test may run beside it. CI has it on the stand-in.
pytestmark = [pytest.mark.engine, pytest.mark.extended]


def test_a_running_server_is_imported_and_taken_over_with_its_key_port_and_answers(demo, smol, tmp_path):
    host, port = Controller(tmp_path), free_port()
    host.patience = COMPILE_PATIENCE
    host.environment |= host_ccache()
    (host.file.parent / "_defaults.yaml").write_text(
        f"supervisor: background\nengine: {{source: {repository('llama.cpp')}}}"
    )
    program = tmp_path / "llama-server"
    shutil.copy(demo.server()["argv"][0], program)
    (tmp_path / "keys").write_text("their-key\n")
    client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="their-key", max_retries=0)

    def answer():
        return client.chat.completions.create(model="x", messages=QUESTION).choices[0].message.content

    variables = {"LLAMA_ARG_API_KEY_FILE": "keys", "LLAMA_ARG_MODEL": str(smol), "LLAMA_ARG_PORT": str(port)}
    argv = [program, "-c", "2048", "--temp", "0", "--n-predict", "9"]
    with subprocess.Popen(argv, cwd=tmp_path, env=os.environ | variables, stderr=subprocess.DEVNULL) as theirs:
        try:
            eventually(lambda: is_healthy(f"http://127.0.0.1:{port}"))
            before = answer()
            host.run("import-command", "--running", "--local")
            assert [each["port"] for each in yaml.safe_load(host.file.read_text())["servers"].values()] == [port]
            host.run("provision", "--yes")
            assert theirs.wait(10) is not None and host.server()["healthy"]
            assert answer() == before and "Paris" in before
            with pytest.raises(openai.AuthenticationError):
                client.with_options(api_key="other").chat.completions.create(model="x", messages=QUESTION)
        finally:
            host.run("destroy", "--yes")
            subprocess.run(["pkill", "-f", str(program)])
