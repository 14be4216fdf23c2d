"""As much HTTP as the keeper needs. Its only client is the door's nginx."""

import asyncio
import json
from dataclasses import dataclass, field
from http import HTTPStatus

RETRY_AFTER = 10  # seconds


@dataclass(frozen=True)
class Asked:
    method: str
    path: str
    headers: dict[str, str]  # by their names in lower case


@dataclass(frozen=True)
class Reply:
    status: HTTPStatus = HTTPStatus.OK
    headers: dict[str, str] = field(default_factory=dict)
    body: str = ""

    def encoded(self) -> bytes:
        body = self.body.encode(errors="replace")
        lines = [f"HTTP/1.1 {self.status.value} {self.status.phrase}", "Connection: close"]
        lines += [f"{name}: {value}" for name, value in self.headers.items()]
        lines += [f"Content-Length: {len(body)}", "", ""]
        return "\r\n".join(lines).encode() + body


class Refusal(Exception):
    """A request gets no model. Its client is told why, as OpenAI's API would."""

    def __init__(
        self, code: str, message: str, status: HTTPStatus = HTTPStatus.SERVICE_UNAVAILABLE
    ) -> None:
        super().__init__(message)
        self.code = code
        self.status = status

    def reply(self) -> Reply:
        error = {"message": str(self), "type": "server_error", "param": None, "code": self.code}
        headers = {
            "Content-Type": "application/json",
            "Access-Control-Allow-Origin": "*",
            "Retry-After": str(RETRY_AFTER),
            "X-Door-Refusal": self.code,
        }
        return Reply(self.status, headers, json.dumps({"error": error}))


async def read_request(reader: asyncio.StreamReader) -> Asked:
    head = await reader.readuntil(b"\r\n\r\n")
    first, *lines = head.decode(errors="replace").strip().split("\r\n")
    method, target, *_ = first.split()
    pairs = [line.partition(":") for line in lines]
    headers = {name.lower(): value.strip() for name, _, value in pairs}
    return Asked(method, target.partition("?")[0], headers)
