"""~/.ssh/config means what it means to OpenSSH. Nothing is connected."""

import pytest

from llamawright.agent.errors import BadInput
from llamawright.remote.ssh import Login, _connection_to

BOX = "  HostName 127.0.0.9\n  Port 2201\n  User llm\n"


@pytest.fixture
def connection_with(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    (tmp_path / "more").write_text(f"Host box\n{BOX}")

    def connection(config, address="box"):
        (tmp_path / ".ssh/config").write_text(config.replace("FOLDER", str(tmp_path)))
        return _connection_to(Login(address, None, tmp_path / "pins"))

    return connection


@pytest.mark.parametrize(
    "config",
    [
        "Host box # it's mine\n  HostName 127.0.0.9 # moved\n  Port=2201 # too\n  User llm # me\n",
        f"Host box\n{BOX}  ProxyJump none\nHost *\n  ProxyJump gate\n",
        "Include FOLDER/mor*\n",
        f"Match exec false\n  Port 1\nMatch originalhost box\n{BOX}",
    ],
)
def test_comments_include_and_match(connection_with, config):
    connection = connection_with(config)
    assert (connection.host, connection.port, connection.user, connection.gateway) == ("127.0.0.9", 2201, "llm", None)


def test_the_address_wins_and_each_jump_has_its_own_settings(connection_with, tmp_path):
    (tmp_path / "llm.key").touch()
    config = f"Host far\n  ProxyJump box,me@[::1]:7\nHost box\n{BOX}  IdentityFile FOLDER/%r.key\n"
    far = connection_with(config, "you@far:5")
    hops = [(hop.user, hop.host, hop.port) for hop in (far, far.gateway, far.gateway.gateway)]
    assert hops == [("you", "far", 5), ("me", "::1", 7), ("llm", "127.0.0.9", 2201)]
    assert far.gateway.gateway.connect_kwargs["key_filename"] == [f"{tmp_path}/llm.key"]


@pytest.mark.parametrize(
    ("config", "message"),
    [("Host box\n  Prot 1\n", "config: line 2: Bad"), ("Host box\n  ProxyJump b\nHost b\n  ProxyJump box", "loops")],
)
def test_a_mistake_is_named(connection_with, config, message):
    with pytest.raises(BadInput, match=message):
        connection_with(config)
