import os

import pytest

from llamawright.agent.host import Host
from llamawright.agent.spec import Spec
from llamawright.agent.spec.request import Setup
from llamawright.agent.store.layout import Layout
from tests.lab.hub import Hub
from tests.lab.reporter import Notes


@pytest.fixture
def hub():
    with Hub() as hub:
        yield hub


@pytest.fixture
def make_host(tmp_path):
    """The agent's view of a host, in this process, for what needs no running server."""
    layout = Layout(tmp_path / "root")
    for folder in layout.folders():
        folder.mkdir(parents=True)

    def make(**settings):
        spec = Spec(**{"name": "box", "servers": {}, "supervisor": "background"} | settings)
        return Host(layout, Setup(spec, "user", str(tmp_path), dict(os.environ)), Notes())

    return make
