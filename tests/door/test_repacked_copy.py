"""On ik_llama.cpp, a server that is loaded on demand maps a repacked copy of its model."""

from pathlib import Path

import pytest

from tests.lab.door import ask
from tests.lab.upstream import Upstream

pytestmark = pytest.mark.slow
AT_LOAD = "--run-time-repack"


@pytest.fixture
def on_ik(local, url):
    local.upstream = Upstream(local.folder / "ik", "ik_llama.cpp")
    local.write(engine={"name": "ik_llama.cpp", "source": local.upstream.path})
    return local


def file_loaded(host):
    argv = host.server()["argv"]
    return Path(argv[argv.index("--model") + 1])


def test_the_copy_is_made_when_loads_become_frequent_and_again_if_it_is_lost(on_ik, url):
    host = on_ik
    host.run("provision")
    original = file_loaded(host)
    assert AT_LOAD in host.server()["argv"]

    host.write(servers={"chat": {"idle_unload": "1h"}})
    assert "saved a repacked copy" in host.run("provision").err
    copy = file_loaded(host)
    assert copy.read_bytes() == original.read_bytes() + b"repacked\n" and AT_LOAD not in host.server()["argv"]
    host.run("gc")
    assert copy.exists() and host.run("provision", "--json").json["changed"] is False

    copy.unlink()
    host.run("provision")
    host.run("unload", "--server", "chat")
    assert ask(url).ok and file_loaded(host) == copy


def test_a_model_that_the_engine_cannot_repack_serves_as_it_is_and_is_not_tried_again(on_ik, url):
    host = on_ik
    host.model.write_bytes(host.model.read_bytes() + b"repacked\n")
    host.write(servers={"chat": {"idle_unload": "1h"}})
    assert "loaded with no repacked copy" in host.run("provision").err
    assert ask(url).ok and AT_LOAD not in host.server()["argv"]
    host.write(servers={"chat": {"repack": True}})
    assert "no repacked copy" not in host.run("provision").err and AT_LOAD in host.server()["argv"]
    assert host.run("provision", "--json").json["changed"] is False
