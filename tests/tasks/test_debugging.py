"""The agent's log, and --debug."""

import subprocess

import pytest

SECRET = "hunter2-hunter2"


def output_of(controller, *words):
    """Not by `run`, which takes a traceback for a bug."""
    options = {"cwd": controller.folder, "env": controller.environment, "capture_output": True, "text": True}
    return subprocess.run([*controller.command, *words], **options)


@pytest.mark.parametrize("words", [("logs", "--host", "box", "--debug"), ("--debug", "logs", "--host", "box")])
def test_a_looks_traceback_travels_with_its_failure_and_nothing_is_written(controller, tmp_path, words):
    root = tmp_path / "root"
    (root / "logs").mkdir(parents=True)
    (root / "state.json").write_text('{"format": 1, "servers": 7}')
    controller.write(local=True, root=root, servers={"chat": {"model": "/a.gguf"}})
    shown = output_of(controller, *words, "--json")
    assert shown.returncode == 1 and "Traceback" not in shown.stdout
    assert "box: ask Logs" in shown.stderr
    assert shown.stderr.index("in load_state") < shown.stderr.index("in stream")  # the host's frames, then ours
    assert sorted(path.name for path in root.rglob("*")) == ["logs", "state.json"]


@pytest.mark.slow
def test_jobs_log_commands_transitions_and_tracebacks_but_no_secret(local, upstream):
    chat = {"api_key": True, "environment": {"MINE": SECRET}, "alias": SECRET}
    check = {"prompt": f"The password is {SECRET}.", "expect": "hunter"}
    local.write(
        servers={"chat": chat}, gate={"checks": [check]}, engine={"cmake": {"CMAKE_C_FLAGS": f"-DMINE={SECRET}"}}
    )
    local.environment["HF_TOKEN"] = SECRET
    watched = output_of(local, "provision", "--host", "box", "--debug")
    assert watched.returncode == 0 and "box: switching chat from generation None to 1" in watched.stderr
    upstream.commit(garble=True)
    assert SECRET in local.run("rebuild", expect=3).err  # which is the owner's to read, and not the log's

    text = output_of(local, "logs", "--host", "box", "--agent", "--lines", "100000").stdout
    assert text == (local.root / "logs/agent.log").read_text()
    for words in ("locked for serve", "cmake --build", "stopping trial", "rebuild of chat: rejected", "in judge"):
        assert words in text
    key = (local.root / "keys/chat").read_text().strip()
    assert [line for line in (text + watched.stderr).splitlines() if SECRET in line or key in line] == []
