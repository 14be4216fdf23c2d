"""Two host files for one machine, which want the same port."""

import pytest

from tests.lab.controller import Controller
from tests.lab.local import local_host


@pytest.mark.parametrize(
    ("place", "server", "clashes"),
    [
        ({"local": True}, {}, True),
        ({"local": True}, {"listen": "0.0.0.0"}, True),
        ({"local": True}, {"listen": "127.0.0.2"}, False),
        ({"local": True}, {"port": 8081}, False),
        ({"ssh": "me@box.lan"}, {}, False),
    ],
)
def test_check_warns_of_a_port_that_two_local_files_want(controller, place, server, clashes):
    chat = {"model": "/a.gguf", "port": 8080}
    controller.write(local=True, servers={"chat": chat})
    Controller(controller.folder, "other").write(**place, servers={"code": chat | server})
    result = controller.run("check", "--json", host=False)
    warning = "other, `code`: port 8080 is also that of box, `chat`, on the same machine."
    assert (warning in result.err) == clashes
    assert len(result.json["hosts"]["other"].get("warnings", [])) == clashes


@pytest.mark.slow
def test_the_error_names_the_other_host_that_holds_the_port(serving, tmp_path):
    with local_host(tmp_path, "other") as other:
        other.write(servers={"chat": {"port": serving.settings["servers"]["chat"]["port"]}})
        assert f"llamawright host in {serving.root} " in other.run("provision", "--yes", expect=1).err
    assert serving.server()["healthy"]
