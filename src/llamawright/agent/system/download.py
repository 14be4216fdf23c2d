"""HTTP downloads that resume, and that keep credentials from other hosts."""

import http.client
import re
import time
import urllib.error
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..errors import Failure
from ..progress import Reporter
from .files import CHUNK, digest_of, read_text, require_space

TIMEOUT = 120
STALLS_AT_FIRST, STALLS_ONCE_FLOWING = 2, 8  # with doubling pauses: a few seconds, and eight minutes
LONGEST_RETRY_AFTER = 300
RANGE_NOT_SATISFIABLE, TOO_MANY_REQUESTS = 416, 429


class Unreachable(Failure):
    pass


class BrokenOff(Failure):
    """The file was arriving, and then stopped for good."""


class Refused(Failure):
    def __init__(self, url: str, error: urllib.error.HTTPError) -> None:
        super().__init__(f"{shown(url)} answered {error.code} {error.reason}.")
        self.status = error.code
        asked = error.headers.get("Retry-After", "")
        self.retry_after = min(int(asked), LONGEST_RETRY_AFTER) if re.fullmatch(r"[0-9]{1,9}", asked) else 0


@dataclass(frozen=True)
class Remote:
    url: str
    name: str
    size: int | None = None
    sha256: str | None = None
    git_sha1: str | None = None  # all that the Hub gives for small files
    authorization: str | None = field(default=None, repr=False)


class _KeepCredentialsHome(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, request: urllib.request.Request, *rest: Any) -> Any:
        onward = super().redirect_request(request, *rest)
        if onward and urlsplit(onward.full_url)[:2] != urlsplit(request.full_url)[:2]:
            onward.remove_header("Authorization")
        return onward


def opener() -> urllib.request.OpenerDirector:
    return urllib.request.build_opener(_KeepCredentialsHome)


def shown(url: str) -> str:
    """A URL without the parts that may hold a secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def open_url(url: str, authorization: str | None = None, headers: dict[str, str] | None = None) -> Any:
    request = urllib.request.Request(url, headers={"User-Agent": "llamawright", **(headers or {})})
    if authorization:
        request.add_header("Authorization", authorization)
    try:
        return opener().open(request, timeout=TIMEOUT)
    except urllib.error.HTTPError as error:
        raise Refused(url, error) from None
    except (OSError, http.client.HTTPException, ValueError) as error:
        reason = getattr(error, "reason", type(error).__name__)
        raise Unreachable(f"Cannot reach {shown(url)}: {reason}.", "Check the host's network.") from None


def download(remote: Remote, target: Path, reporter: Reporter) -> None:
    """`target` appears only once it is complete and matches its checksum."""
    if target.exists():
        return
    partial = partial_of(target)
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    stalls, size_at_first = 0, partial.stat().st_size
    while True:
        before = partial.stat().st_size
        try:
            _continue(remote, partial, reporter)
            break
        except (Unreachable, Refused) as failure:
            if isinstance(failure, Refused) and failure.status < 500 and failure.status != TOO_MANY_REQUESTS:
                raise
            stalls = 0 if partial.stat().st_size > before else stalls + 1
            flowed = partial.stat().st_size > size_at_first
            if stalls > (STALLS_ONCE_FLOWING if flowed else STALLS_AT_FIRST):
                raise (BrokenOff(failure.cause, "Run this again to resume it.") if flowed else failure) from None
            reporter.progress(f"waiting to resume {remote.name}")
            time.sleep(max(2**stalls - 1, failure.retry_after if isinstance(failure, Refused) else 0))
    finish(remote, target, reporter)


def partial_of(target: Path) -> Path:
    return target.with_name(f"{target.name}.part")


def finish(remote: Remote, target: Path, reporter: Reporter) -> None:
    partial = partial_of(target)
    expected = actual = remote.sha256 or remote.git_sha1
    if remote.sha256:
        actual = digest_of(partial, reporter)
    elif remote.git_sha1:
        actual = digest_of(partial, reporter, "sha1", b"blob %d\0" % partial.stat().st_size)
    partial.with_suffix(".etag").unlink(missing_ok=True)
    if expected and actual != expected.lower():
        partial.unlink()
        raise Failure(
            f"{remote.name} has the checksum {actual}, not {expected}, so it was discarded.",
            "Run this again; if it repeats, the file or its stated checksum has changed.",
        )
    partial.replace(target)


def _continue(remote: Remote, partial: Path, reporter: Reporter) -> None:
    have = partial.stat().st_size
    validator = partial.with_suffix(".etag")
    headers = {"Range": f"bytes={have}-"} if have else {}
    if have and not remote.sha256 and (etag := read_text(validator)):
        headers["If-Range"] = etag  # with no checksum, nothing else would notice halves of two files
    try:
        response = open_url(remote.url, remote.authorization, headers)
    except Refused as refusal:
        if refusal.status == RANGE_NOT_SATISFIABLE and have:
            return
        raise
    with response, partial.open("ab" if response.status == 206 else "wb") as file:
        validator.write_text(response.headers.get("ETag", ""))
        length = response.headers.get("Content-Length")
        total = file.tell() + int(length) if length else remote.size or 0
        require_space(partial.parent, total - file.tell(), remote.name)
        while chunk := _read(response, remote):
            file.write(chunk)
            reporter.progress(f"downloading {remote.name}", file.tell(), total, "bytes")
        if file.tell() < total:
            raise _broken_off(remote)


def _read(response: Any, remote: Remote) -> bytes:
    try:
        return bytes(response.read1(CHUNK))
    except (OSError, http.client.HTTPException):
        raise _broken_off(remote) from None


def _broken_off(remote: Remote) -> Failure:
    return Unreachable(f"The download of {shown(remote.url)} broke off.", "Run this again to resume it.")
