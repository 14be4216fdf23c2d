import pytest

from llamawright.agent.errors import Failure, as_failure, restore_failure, trace_of
from llamawright.agent.system import commands, debug_log
from llamawright.agent.system.debug_log import log

SECRET = "".join(["hunter", "2"])  # so that no line of a traceback has it


def test_the_file_is_private_and_capped(tmp_path):
    path = tmp_path / "agent.log"
    with debug_log.written_to(path), debug_log.written_to(path):
        for number in range(400):
            log.info("line %d %s", number, "x" * 10_000)
    log.info("after the block")
    files = sorted(tmp_path.iterdir())
    assert [file.name for file in files] == ["agent.log", "agent.log.1"]
    assert all(file.stat().st_size <= debug_log.LIMIT_BYTES and file.stat().st_mode & 0o077 == 0 for file in files)
    assert path.read_text().count("line 399 ") == 1 and "after the block" not in path.read_text()


@pytest.mark.parametrize("path", ["/dev/full", "/nowhere/agent.log"])
def test_a_log_that_cannot_be_written_stops_nothing(path, capsys, tmp_path):
    (link := tmp_path / "agent.log").symlink_to(path)
    with debug_log.written_to(link):
        assert commands.run(["true"]).ok
    assert capsys.readouterr().err == ""


def test_an_error_leaves_every_frame_and_no_message(tmp_path):
    def deep():
        raise KeyError(SECRET)

    def shallow():
        try:
            deep()
        except KeyError:
            raise Failure(SECRET) from None

    with pytest.raises(Failure), debug_log.written_to(tmp_path / "agent.log"):
        shallow()
    text = (tmp_path / "agent.log").read_text()
    assert text.index("in deep") < text.index("KeyError\n") < text.rindex("Failure") and SECRET not in text


def test_a_traceback_crosses_to_another_process():
    def far_away():
        return 1 / 0

    try:
        far_away()
    except ZeroDivisionError as error:
        record = as_failure(error).record()
    assert "in far_away" in trace_of(restore_failure(record)) and "--debug" in record["fix"]


@pytest.mark.parametrize(
    ("argv", "shown"),
    [
        (["git", "fetch", f"https://me:{SECRET}@git.example/a"], "git fetch _"),
        (
            ["llama-server", "--api-key", SECRET, f"--hf-token={SECRET}", "-c", "1"],
            "llama-server --api-key _ --hf-token -c _",
        ),
        (["cmake", f"-DTOKEN={SECRET}", f"-{SECRET}", f"--{SECRET}"], "cmake -DTOKEN _ _"),
        (["systemctl", "--user", "stop", "a.service"], "systemctl --user stop a.service"),
    ],
)
def test_a_command_is_logged_without_what_the_user_gave_it(argv, shown):
    assert commands.without_values(argv) == shown
