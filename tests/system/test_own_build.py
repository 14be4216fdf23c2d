"""The prebuilt archive and the compile behind it, under real systemd and the service accounts."""

import pytest

from tests.lab.controller import Poller, eventually, is_healthy
from tests.lab.hub import Hub
from tests.lab.releases import Releases, pack, programs_of
from tests.lab.ssh_host import ssh_host
from tests.lab.upstream import tiny_gguf

pytestmark = [pytest.mark.system, pytest.mark.extended]

HELD_CMAKE = """#!/bin/sh
while [ "$1" = --build -a ! -e /srv/go ]; do sleep 0.1; done
exec /usr/bin/cmake "$@"
"""


def test_the_compile_goes_on_after_a_power_cut_and_takes_over(tmp_path):
    with ssh_host(tmp_path) as box, Releases(gateway := box.guest.network.gateway) as releases, Hub(gateway) as hub:
        releases.publish("b1001", pack(programs_of(box.upstream, tmp_path / "build"), "b1001"))
        hub.add("a/b", {"m-Q8_0.gguf": tiny_gguf(tmp_path / "m.gguf")})
        box.guest.run("cat > /usr/local/bin/cmake; chmod 755 /usr/local/bin/cmake", input=HELD_CMAKE)
        box.write(
            trust_http=True,
            hf_endpoint=hub.url,
            engine={"releases": releases.url},
            servers={"chat": {"model": "hf:a/b:Q8_0"}},
            door={"listen": "0.0.0.0", "api_key": False},
            gate={"tolerance": 90},
            watch={"interval": 1},
        )

        def is_compiling():
            return box.guest.run("pgrep -u llamawright-build -f 'cmake --build'", check=False).stdout

        said = box.run("provision").err
        assert "while the engine compiles" in said and "serves for now" in said
        eventually(is_compiling)
        box.guest.reset()
        eventually(is_compiling)
        eventually(lambda: is_healthy(box.url))
        with Poller(box.url) as client:
            box.guest.run("touch /srv/go")
            eventually(lambda: box.runs()[-1]["action"] == "rebuild")
        assert client.answered and not client.failed
        assert [run["outcomes"][-1]["verdict"] for run in box.runs()] == ["promoted", "promoted"]
        assert not box.server()["prebuilt"]
