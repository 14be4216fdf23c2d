"""Models on other machines: finding out whether one answers, and waking it if it does not."""

import asyncio
import re
import socket
import sys
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection

from ..door.routes import Elsewhere
from ..spec.addresses import Address
from ..spec.door_spec import WakeSpec

SECONDS_TO_CONNECT = 1
SECONDS_TO_ANSWER = 5
FRESH_WHEN_UP = 10  # seconds for which a finding stands
FRESH_WHEN_DOWN = 0.5
SECONDS_BETWEEN_PACKETS = 5


@dataclass(frozen=True)
class Finding:
    address: str | None  # None if it does not answer
    cause: str
    at: float

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self.at < (FRESH_WHEN_UP if self.address else FRESH_WHEN_DOWN)


class Remotes:
    """It contacts a machine only for a request, so that one which sleeps is left to."""

    def __init__(self) -> None:
        self.findings: dict[str, Finding] = {}
        self._probes: dict[str, asyncio.Task[Finding]] = {}
        self._woken_at: dict[str, float] = {}

    def doubt(self, remote: Elsewhere) -> None:
        self.findings.pop(remote.name, None)

    async def address_now(self, remote: Elsewhere) -> str | None:
        finding = self.findings.get(remote.name)
        if finding is None or not finding.is_fresh:
            finding = await asyncio.shield(self._probe(remote))
            self.findings[remote.name] = finding
        if finding.address is None and remote.wake:
            self._wake(remote.name, remote.wake)
        return finding.address

    async def address_when_ready(self, remote: Elsewhere) -> str:
        while not (address := await self.address_now(remote)):
            await asyncio.sleep(FRESH_WHEN_DOWN)
        return address

    def _probe(self, remote: Elsewhere) -> asyncio.Task[Finding]:
        if remote.name not in self._probes or self._probes[remote.name].done():
            self._probes[remote.name] = asyncio.create_task(asyncio.to_thread(_look_at, remote))
        return self._probes[remote.name]

    def _wake(self, name: str, wake: WakeSpec) -> None:
        now = time.monotonic()
        if name in self._woken_at and now - self._woken_at[name] < SECONDS_BETWEEN_PACKETS:
            return
        self._woken_at[name] = now
        try:
            _send_the_magic_packet(wake)
        except OSError as error:
            print(f"Cannot wake `{name}` by way of {wake.broadcast}: {error}", file=sys.stderr)


def _look_at(remote: Elsewhere) -> Finding:
    """Ask for its models, which loads none. nginx gets the address, since it has no resolver."""
    kind = HTTPSConnection if remote.scheme == "https" else HTTPConnection
    headers = {"Authorization": f"Bearer {remote.key}"} if remote.key else {}
    try:
        with closing(kind(remote.authority, timeout=SECONDS_TO_CONNECT)) as link:
            link.connect()
            address = Address(*link.sock.getpeername()[:2])
            link.sock.settimeout(SECONDS_TO_ANSWER)
            link.request("GET", f"{remote.base}/models", headers=headers)
            status = HTTPStatus.OK.value
            with suppress(TimeoutError):  # it is there, and at work
                status = link.getresponse().status
    except (OSError, HTTPException, ValueError) as error:
        return Finding(None, str(error), time.monotonic())
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return Finding(None, f"it answers {status}", time.monotonic())
    return Finding(str(address), "", time.monotonic())


def _send_the_magic_packet(wake: WakeSpec) -> None:
    card = bytes.fromhex(re.sub("[:-]", "", wake.mac))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        sender.sendto(b"\xff" * 6 + card * 16, (wake.broadcast, wake.port))
