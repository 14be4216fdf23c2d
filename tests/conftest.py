import pytest

from tests.lab.controller import CHECKOUT, Controller
from tests.lab.local import local_host


@pytest.fixture(scope="session")
def shared():
    folder = CHECKOUT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture
def controller(tmp_path):
    return Controller(tmp_path)


@pytest.fixture
def local(tmp_path):
    """Nothing has been provisioned yet."""
    with local_host(tmp_path) as host:
        yield host


@pytest.fixture
def upstream(local):
    return local.upstream


@pytest.fixture
def serving(local):
    local.run("provision")
    return local
