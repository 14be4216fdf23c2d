"""A real archive by upstream's recipe, and the real compile that replaces it."""

import subprocess

import pytest

from tests.lab import real_archive
from tests.lab.controller import Controller, Poller, run_printed_curl
from tests.lab.engines import COMPILE_PATIENCE, RealUpstream, host_ccache
from tests.lab.ports import free_port
from tests.lab.releases import Releases, pack

pytestmark = [pytest.mark.engine, pytest.mark.extended]


def test_a_real_archive_serves_and_is_replaced_with_no_request_lost(tmp_path, smol):
    upstream = RealUpstream(tmp_path / "upstream")
    subprocess.run(["git", "tag", "b1001"], cwd=upstream.path, check=True)
    host = Controller(tmp_path)
    host.patience = COMPILE_PATIENCE
    host.environment |= host_ccache()
    port = free_port()
    with Releases() as releases:
        releases.publish("b1001", pack(real_archive.programs(), "b1001"))
        host.write(
            local=True,
            supervisor="background",
            engine={"source": upstream.path, "releases": releases.url},
            servers={"chat": {"model": smol, "port": port, "context": 2048, "threads": 1, "temperature": 0}},
            door={"port": free_port()},
            gate={"tolerance": 90},
        )
        try:
            said = host.run("provision").out
            with Poller(f"http://127.0.0.1:{port}", every=2) as client:
                assert "b1001 (prebuilt)" in said and "Paris" in run_printed_curl(said)
                host.run("provision", "--wait")
            assert client.answered and not client.failed
            assert not host.server()["prebuilt"]
            assert host.history()[-1]["outcomes"][-1]["divergence"] is not None
        finally:
            host.run("destroy", "--yes")
