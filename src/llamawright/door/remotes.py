"""Models on other machines: finding out whether one answers, and waking it if it does not."""

import asyncio
import os
import re
import socket
import ssl
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import aiohttp

from llamawright.agent.door.table import RemoteRoute
from llamawright.agent.spec.door_spec import WakeSpec

PATIENCE = aiohttp.ClientTimeout(total=10, sock_connect=1, sock_read=5)
FRESH_WHEN_UP = 10  # seconds for which a finding stands
FRESH_WHEN_DOWN = 0.5
SECONDS_BETWEEN_PACKETS = 5


@dataclass(frozen=True)
class Finding:
    fault: str | None  # why it does not answer
    at: float

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() - self.at < (FRESH_WHEN_DOWN if self.fault else FRESH_WHEN_UP)


class Remotes:
    """It contacts a machine only for a request, so that one which sleeps is left to."""

    def __init__(self, session: aiohttp.ClientSession, on_news: Callable[[], None]) -> None:
        self.trust: ssl.SSLContext | bool = True
        self.findings: dict[str, Finding] = {}
        self._session = session
        self._on_news = on_news
        self._probes: dict[str, asyncio.Task[None]] = {}
        self._woken_at: dict[str, float] = {}

    def finding(self, remote: RemoteRoute) -> Finding | None:
        """Return what is known, and begin to look again if that is not recent."""
        finding = self.findings.get(remote.name)
        is_probing = remote.name in self._probes and not self._probes[remote.name].done()
        if not (finding and finding.is_fresh) and not is_probing:
            self._probes[remote.name] = asyncio.create_task(self._probe(remote))
        return finding

    def doubt(self, remote: RemoteRoute) -> None:
        self.findings.pop(remote.name, None)

    def wake(self, remote: RemoteRoute) -> None:
        now = time.monotonic()
        last = self._woken_at.get(remote.name)
        if remote.wake is None or (last and now - last < SECONDS_BETWEEN_PACKETS):
            return
        self._woken_at[remote.name] = now
        try:
            _send_the_magic_packet(remote.wake)
        except OSError as error:
            print(f"Cannot wake `{remote.name}`: {error}", file=sys.stderr)

    async def _probe(self, remote: RemoteRoute) -> None:
        """Ask for its models, which loads none."""
        url = f"{remote.origin}{remote.base}/models"
        headers = {"Authorization": f"Bearer {remote.key}"} if remote.key else {}
        fault = None
        try:
            async with self._session.get(
                url, headers=headers, timeout=PATIENCE, ssl=self.trust, allow_redirects=False
            ) as answer:
                fault = f"it answers {answer.status}" if answer.status >= 500 else None
        except aiohttp.SocketTimeoutError:
            pass  # it is there, and at work
        except aiohttp.ClientSSLError:
            fault = "its certificate is not trusted"
        except aiohttp.ClientConnectorError as error:
            fault = os.strerror(error.errno or 0) if (error.errno or 0) > 0 else str(error.strerror)
        except (aiohttp.ClientError, asyncio.TimeoutError, ValueError):
            fault = "it is silent"
        self.findings[remote.name] = Finding(fault, time.monotonic())
        self._on_news()


def _send_the_magic_packet(wake: WakeSpec) -> None:
    card = bytes.fromhex(re.sub("[:-]", "", wake.mac))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
        sender.sendto(b"\xff" * 6 + card * 16, (wake.broadcast, wake.port))
