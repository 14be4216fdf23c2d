import pytest

from tests.lab.ssh_host import ssh_host


@pytest.fixture
def box(tmp_path):
    """An `ssh:` host with real systemd. Nothing has been provisioned yet."""
    with ssh_host(tmp_path) as host:
        yield host
