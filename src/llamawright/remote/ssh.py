"""The runner over Fabric, with host keys checked: trusted on first use, then pinned."""

import logging
import re
import shlex
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fabric
import paramiko

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.progress import Reporter
from llamawright.agent.system.files import read_text
from llamawright.remote.runner import Process, Runner, Unreachable

CONNECT_TIMEOUT = 15
SESSION_TIMEOUT = 120  # the first login to a machine that is still booting can be slow
KEEPALIVE = 20

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or it prints tracebacks of its own


class LoginRefused(Failure):
    pass


@dataclass(frozen=True)
class Login:
    address: str  # [user@]host[:port]
    key: Path | None
    pins: Path
    ours: bool = False  # a VM that we made: the user's own SSH set-up knows nothing of it
    # For a VM, whose pin follows it to any address: its host key of a kind, by a way other than SSH.
    vouch: Callable[[str], str | None] | None = None


class _FirstUse(paramiko.MissingHostKeyPolicy):
    """Asked about a host that has no pin. The user's own known_hosts may still know better."""

    def __init__(self, login: Login) -> None:
        self.login = login
        self.seen: dict[str, paramiko.PKey] = {}
        self.vouched = False
        self.last_hop: paramiko.SSHClient | None = None

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if self.login.vouch and client is self.last_hop:
            pinned = [pin for host in _host_keys(self.login.pins).values() for pin in host.values()]
            if pinned and key not in pinned:
                raise paramiko.BadHostKeyException(hostname, key, pinned[-1])
            self.vouched = not pinned and is_vouched_for(self.login, hostname, key)
        theirs = Path.home() / ".ssh/known_hosts"
        known = None if self.login.ours or self.vouched else _host_keys(theirs).lookup(hostname)
        if known and known.get(key.get_name(), key) != key:
            raise Failure(
                f"The SSH host key of {hostname}, {key.fingerprint}, is not the one in {theirs}.",
                f"If you know why it changed: ssh-keygen -R {shlex.quote(hostname)}",
            )
        self.seen[hostname] = key


def is_vouched_for(login: Login, hostname: str, key: paramiko.PKey) -> bool:
    """False if the guest agent cannot say."""
    true_key = login.vouch(key.get_name()) if login.vouch else None
    if true_key not in (None, key.get_base64()):
        raise Failure(
            f"The SSH host key of {hostname}, {key.fingerprint}, is not the one that the VM's guest agent reports.",
            "Another machine answers at that address. Give the VM one that is free.",
        )
    return true_key is not None


def _host_keys(path: Path) -> paramiko.HostKeys:
    keys = paramiko.HostKeys()
    for line in read_text(path).splitlines():
        with suppress(paramiko.hostkeys.InvalidHostKey, paramiko.SSHException, ValueError):  # such as @cert-authority
            entry = None if line.startswith("#") else paramiko.hostkeys.HostKeyEntry.from_line(line)
            for name in entry.hostnames if entry else ():
                keys.add(name, entry.key.get_name(), entry.key)  # type: ignore[union-attr]
    return keys


class SshProcess(Process):
    def __init__(self, channel: paramiko.Channel) -> None:
        self._channel = channel
        self._output = channel.makefile("rb", 1 << 20)  # it copies a long line once for each buffer

    def send(self, data: bytes) -> None:
        self._channel.sendall(data)

    def read_line(self) -> bytes:
        line: Any = self._output.readline()
        return bytes(line)

    def end_input(self) -> None:
        with suppress(OSError, EOFError):
            self._channel.shutdown_write()

    def finish(self) -> tuple[int, str]:
        self.end_input()
        errors = self._channel.makefile_stderr("rb").read().decode(errors="replace")
        return self._channel.recv_exit_status(), errors

    def abandon(self) -> None:
        with suppress(OSError, EOFError):
            self._channel.close()


class SshRunner(Runner):
    """Raw channels, because Fabric's `run` sends input a byte at a time and can split a UTF-8 character."""

    def __init__(self, login: Login, reporter: Reporter, pin: bool) -> None:
        self._login = login
        if login.key and not login.key.is_file():
            raise BadInput(f"There is no SSH key {login.key}.", "Correct `ssh.key`, or restore the file.")
        self._connection = _connection_to(login)
        self.address = str(self._connection.host)
        first_use = _FirstUse(login)
        first_use.last_hop = self._connection.client
        hop = self._connection
        while isinstance(hop, fabric.Connection):  # each ProxyJump hop is a client of its own
            if login.pins.exists():
                hop.client.get_host_keys().load(str(login.pins))
            hop.client.set_missing_host_key_policy(first_use)
            hop = hop.gateway
        self._open()
        # Only now: a stranger who answered at this address would not have let us in.
        for hostname, key in first_use.seen.items() if pin else ():
            login.pins.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with login.pins.open("a") as file:
                file.write(f"{hostname} {key.get_name()} {key.get_base64()}\n")
            how = ", as the guest agent reports it" if first_use.vouched else ""
            reporter.note(f"pinned the SSH host key of {hostname}{how}: {key.fingerprint}")

    def verify_host_key(self) -> bool:
        return is_vouched_for(self._login, self.address, self._connection.transport.get_remote_server_key())

    def start(self, argv: Sequence[str]) -> Process:
        try:
            channel = self._connection.transport.open_session(timeout=SESSION_TIMEOUT)
            channel.exec_command(shlex.join(argv))
        except (paramiko.SSHException, OSError, EOFError) as error:
            raise Unreachable(f"The connection to {self.address} was lost: {error}", "Run this again.") from None
        return SshProcess(channel)

    def python(self, as_root: bool) -> str:
        return "python3"

    def by_hand(self) -> list[str]:
        connection, login = self._connection, self._login
        words = ["ssh", *(["-i", str(login.key)] if login.key else []), "-o", f'UserKnownHostsFile="{login.pins}"']
        port = ["-p", str(connection.port)] if connection.port != 22 else []
        return [*words, *port, f"{connection.user}@{connection.original_host}"]

    def close(self) -> None:
        self._connection.close()

    def _open(self) -> None:
        connection = self._connection
        try:
            connection.open()
        except paramiko.BadHostKeyException as changed:
            raise Failure(
                f"The SSH host key of {changed.hostname} is {changed.key.fingerprint}, "
                f"not the pinned {changed.expected_key.fingerprint}. Nothing was sent to it.",
                f"If you know why it changed, delete {self._login.pins}.",
            ) from None
        except (paramiko.SSHException, OSError, EOFError, ValueError) as error:
            transport = connection.client.get_transport()
            greeted = transport is not None and transport.is_active()
            connection.client.close()
            if greeted:
                raise LoginRefused(
                    f"{self.address} refused the login {connection.user}: {error}",
                    "Give it your key with ssh-copy-id, and load that key into ssh-agent or name it as `ssh.key`.",
                ) from None
            raise Unreachable(
                f"Cannot reach {self.address} on port {connection.port}: {error}",
                "Check that it is on, and its address.",
            ) from None
        connection.transport.set_keepalive(KEEPALIVE)
        if isinstance(connection.transport.sock, socket.socket):
            connection.transport.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _connection_to(login: Login) -> Any:
    user, _, place = login.address.rpartition("@")
    host, port = place.rsplit(":", 1) if re.search(r"^[^:]*:\d+$|\]:\d+$", place) else (place, "")
    arguments: dict[str, Any] = {"key_filename": [str(login.key)]} if login.key else {}
    if login.ours:
        arguments |= {"allow_agent": False, "look_for_keys": False}
    return fabric.Connection(
        host.strip("[]"),
        user=user or None,
        port=int(port) if port else None,
        connect_timeout=CONNECT_TIMEOUT,
        connect_kwargs=arguments,
    )
