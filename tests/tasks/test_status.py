"""`status` tells a host that cannot be reached from one that cannot be read."""

from tests.lab.ports import free_port


def test_damaged_state_is_an_error_with_its_fix(controller, tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/state.json").write_text('{"form')
    controller.write(local=True, root=tmp_path / "root", servers={"chat": {"model": "/a.gguf"}})
    status = controller.run("status", "--json", expect=1).json["hosts"]["box"]
    assert status["state"] == "error" and " recover`" in status["fix"]
    shown = controller.run("status", expect=1).out
    assert "is damaged" in shown and "unreachable" not in shown


def test_a_port_that_refuses_the_connection_is_unreachable(controller):
    controller.write(ssh=f"me@127.0.0.1:{free_port()}", servers={"chat": {"model": "/a.gguf"}})
    assert controller.run("status", "--json", expect=1).json["hosts"]["box"]["state"] == "unreachable"
