"""A host that is left alone, with a watch that looks every second."""

import pytest

from tests.lab.owner import QUICK_WATCH, Messages
from tests.lab.upstream import Upstream


@pytest.fixture
def told(tmp_path):
    return Messages(tmp_path / "told")


@pytest.fixture
def dialect():
    return "llama.cpp"


@pytest.fixture
def settings():
    """What a test adds to the server's settings, by parametrizing this."""
    return {}


@pytest.fixture
def bare(local, told, dialect, settings, tmp_path):
    """Nothing has been provisioned yet. The tolerance is wide, so that a busy test machine changes no verdict."""
    local.write(watch=QUICK_WATCH, notify=told.notifier, gate={"tolerance": 50}, servers={"chat": settings})
    if dialect != local.upstream.dialect:
        local.upstream = Upstream(tmp_path / dialect, dialect)
        local.write(engine={"name": dialect, "source": local.upstream.path})
    return local


@pytest.fixture
def host(bare, told):
    """It serves, and the owner has been told nothing since."""
    bare.run("provision")
    bare.settle()
    told.forget()
    return bare


@pytest.fixture
def promoted(host, told):
    """Its second generation is on probation."""
    host.upstream.commit()
    host.run("rebuild")
    host.settle()
    told.forget()
    return host


@pytest.fixture
def broken_programs(bare, tmp_path):
    """A file that lists the builds which cannot start, as for want of a library. Name it before `host`."""
    listed = tmp_path / "broken-programs"
    listed.touch()
    script = f'if grep -qxF "$0" {listed}; then exit 127; fi; exec "$0" "$@"'
    bare.write(servers={"chat": {"wrapper": ["/bin/sh", "-c", script]}})
    return listed
