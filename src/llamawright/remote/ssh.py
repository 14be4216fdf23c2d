"""The runner over Fabric, with host keys checked: trusted on first use, then pinned."""

import logging
import shlex
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import fabric
import paramiko

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.progress import Reporter
from llamawright.agent.system.files import read_text
from llamawright.remote import ssh_config
from llamawright.remote.runner import Process, Runner, Unreachable
from llamawright.remote.ssh_config import SSH_PORT, Destination

CONNECT_TIMEOUT = 15
SESSION_TIMEOUT = 120  # the first login to a machine that is still booting can be slow
KEEPALIVE = 20
MOST_JUMPS = 8
READ_BUFFER = 1 << 20  # large, since paramiko copies a long line once for each buffer

# Without a handler, paramiko prints tracebacks of its own.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class LoginRefused(Failure):
    """An SSH server answered, but did not let us in."""


@dataclass(frozen=True)
class Login:
    address: str  # [user@]host[:port]
    key: Path | None
    pins: Path
    ours: bool = False  # a VM that we made: the user's own SSH set-up knows nothing of it
    # For a VM: fetches its host key of a given kind, by a way other than SSH.
    # A VM's pin follows it to any address.
    vouch: Callable[[str], str | None] | None = None
    # For a VM: whether its cloud-init has had reason to make new host keys since they were pinned.
    may_have_new_keys: Callable[[], bool] = lambda: False


class _FirstUse(paramiko.MissingHostKeyPolicy):
    """Judges the key of a host that has no pin under its name, and remembers it for pinning."""

    def __init__(self, login: Login, last_hop: paramiko.SSHClient) -> None:
        self._login = login
        self._last_hop = last_hop  # the host itself, as opposed to a jump host
        self.accepted: dict[str, paramiko.PKey] = {}
        self.vouched = False
        self.replaces_the_pins = False

    def missing_host_key(
        self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey
    ) -> None:
        if self._login.vouch and client is self._last_hop:
            if _host_keys(self._login.pins).check(hostname, key):
                return
            self._check_the_vm(hostname, key)
        if not self._login.ours and not self.vouched:
            _check_the_users_known_hosts(hostname, key)
        self.accepted[hostname] = key

    def _check_the_vm(self, hostname: str, key: paramiko.PKey) -> None:
        """Require a key that is pinned for any address, or that Proxmox accounts for."""
        pinned: list[paramiko.PKey] = []
        for keys_by_kind in _host_keys(self._login.pins).values():
            pinned.extend(keys_by_kind.values())
        if not pinned:
            self.vouched = is_vouched_for(self._login, hostname, key)
        elif key not in pinned:
            self.replaces_the_pins = self._is_accounted_for(hostname, key)
            if not self.replaces_the_pins:
                raise paramiko.BadHostKeyException(hostname, key, pinned[-1])

    def _is_accounted_for(self, hostname: str, key: paramiko.PKey) -> bool:
        try:
            self.vouched = is_vouched_for(self._login, hostname, key)
            return self.vouched or self._login.may_have_new_keys()
        except Failure:  # the guest agent denies it, or Proxmox cannot be asked
            return False


def _check_the_users_known_hosts(hostname: str, key: paramiko.PKey) -> None:
    """Fail if the user's own file has another key of this kind for the host."""
    path = Path.home() / ".ssh/known_hosts"
    keys_by_kind = _host_keys(path).lookup(hostname)
    if keys_by_kind and keys_by_kind.get(key.get_name(), key) != key:
        raise Failure(
            f"The SSH host key of {hostname}, {key.fingerprint}, is not the one in {path}.",
            f"If you know why it changed: ssh-keygen -R {shlex.quote(hostname)}",
        )


def is_vouched_for(login: Login, hostname: str, key: paramiko.PKey) -> bool:
    """Whether the guest agent confirms the key. False if it cannot say; a denial is a failure."""
    if not login.vouch:
        return False
    reported_key = login.vouch(key.get_name())
    if reported_key is None:
        return False
    if reported_key != key.get_base64():
        raise Failure(
            f"The SSH host key of {hostname}, {key.fingerprint}, "
            "is not the one that the VM's guest agent reports.",
            "Another machine answers at that address. Give the VM one that is free.",
        )
    return True


def _host_keys(path: Path) -> paramiko.HostKeys:
    """Read a known_hosts file, less the lines that paramiko cannot, such as @cert-authority."""
    keys = paramiko.HostKeys()
    for line in read_text(path).splitlines():
        if line.startswith("#"):
            continue
        with suppress(paramiko.hostkeys.InvalidHostKey, paramiko.SSHException, ValueError):
            if entry := paramiko.hostkeys.HostKeyEntry.from_line(line):
                for name in entry.hostnames:
                    keys.add(name, entry.key.get_name(), entry.key)
    return keys


class SshProcess(Process):
    def __init__(self, channel: paramiko.Channel) -> None:
        self._channel = channel
        self._output = channel.makefile("rb", READ_BUFFER)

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
    """Runs programs over one SSH connection.

    It uses raw channels: Fabric's `run` sends input a byte at a time, and can split a UTF-8
    character.
    """

    def __init__(self, login: Login, reporter: Reporter, pin: bool) -> None:
        self._login = login
        if login.key and not login.key.is_file():
            raise BadInput(
                f"There is no SSH key {login.key}.", "Correct `ssh.key`, or restore the file."
            )
        self._connection = _connection_to(login)
        self.address = str(self._connection.host)
        first_use = _FirstUse(login, last_hop=self._connection.client)
        self._check_every_hop_with(first_use)
        self._open()
        self.has_pinned = pin and bool(first_use.accepted)
        if pin:  # only now: a stranger who answered at this address would not have let us in
            self._pin(first_use, reporter)

    def verify_host_key(self) -> bool:
        key = self._connection.transport.get_remote_server_key()
        return is_vouched_for(self._login, self.address, key)

    def start(self, argv: Sequence[str]) -> Process:
        try:
            channel = self._connection.transport.open_session(timeout=SESSION_TIMEOUT)
            channel.exec_command(shlex.join(argv))
        except (paramiko.SSHException, OSError, EOFError) as error:
            raise Unreachable(
                f"The connection to {self.address} was lost: {error}", "Run this again."
            ) from None
        return SshProcess(channel)

    def python(self, as_root: bool) -> str:
        return "python3"

    def by_hand(self) -> list[str]:
        connection = self._connection
        words = ["ssh"]
        if self._login.key:
            words += ["-i", str(self._login.key)]
        words += ["-o", f'UserKnownHostsFile="{self._login.pins}"']
        if connection.port != SSH_PORT:
            words += ["-p", str(connection.port)]
        return [*words, f"{connection.user}@{connection.original_host}"]

    def close(self) -> None:
        self._connection.close()

    def _check_every_hop_with(self, first_use: _FirstUse) -> None:
        """Give the pins and the policy to each ProxyJump hop, since each is a client of its own."""
        pins = self._login.pins
        hop = self._connection
        while isinstance(hop, fabric.Connection):
            # The policy judges a VM's key, since that may have changed for a good reason.
            is_the_vm = hop is self._connection and self._login.vouch is not None
            if pins.exists() and not is_the_vm:
                hop.client.get_host_keys().load(str(pins))
            hop.client.set_missing_host_key_policy(first_use)
            hop = hop.gateway

    def _pin(self, first_use: _FirstUse, reporter: Reporter) -> None:
        pins = self._login.pins
        how = ", as the guest agent reports it" if first_use.vouched else ""
        if first_use.replaces_the_pins:
            reporter.warn(
                f"{self.address} has new SSH host keys. cloud-init makes them after a change of "
                "the VM's name, keys or network, or of its node's DNS."
            )
            pins.unlink()
        for hostname, key in first_use.accepted.items():
            pins.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with pins.open("a") as file:
                file.write(f"{hostname} {key.get_name()} {key.get_base64()}\n")
            reporter.note(f"pinned the SSH host key of {hostname}{how}: {key.fingerprint}")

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
                    "Give it your key with ssh-copy-id, "
                    "and load that key into ssh-agent or name it as `ssh.key`.",
                ) from None
            raise Unreachable(
                f"Cannot reach {self.address} on port {connection.port}: {error}",
                "Check that it is on, and its address.",
            ) from None
        connection.transport.set_keepalive(KEEPALIVE)
        if isinstance(connection.transport.sock, socket.socket):
            connection.transport.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _connection_to(login: Login) -> Any:
    """A Fabric connection that is not yet open."""
    destination = ssh_config.resolve(login.address)
    if login.key:
        destination = replace(destination, keys=(str(login.key), *destination.keys))
    options = {"allow_agent": False, "look_for_keys": False} if login.ours else {}
    return _hop(destination, _gateway_of(destination, MOST_JUMPS), options)


def _gateway_of(destination: Destination, jumps_left: int) -> Any:
    """The connection or the command through which the destination is reached, if any."""
    if not destination.jumps:
        return destination.proxy_command
    if not jumps_left:
        raise BadInput(f"The ProxyJump of `{destination.name}` loops.", "Correct ~/.ssh/config.")
    hops = [ssh_config.resolve(address) for address in destination.jumps]
    gateway = _gateway_of(hops[0], jumps_left - 1)
    for hop in hops:
        gateway = _hop(hop, gateway, {})
    return gateway


def _hop(destination: Destination, gateway: Any, options: dict[str, Any]) -> Any:
    connection = fabric.Connection(
        destination.hostname,
        user=destination.user,
        port=destination.port,
        # Empty, so that Fabric does not read SSH's files in its own way.
        config=fabric.Config(ssh_config=paramiko.SSHConfig()),
        gateway=gateway,
        connect_timeout=CONNECT_TIMEOUT,
        connect_kwargs=options | {"key_filename": list(destination.keys)},
    )
    connection.original_host = destination.name
    return connection
