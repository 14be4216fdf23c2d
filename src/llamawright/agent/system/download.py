"""HTTP downloads that resume, and that keep credentials from other hosts."""

import http.client
import re
import time
import urllib.error
import urllib.request
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ..errors import Failure
from ..progress import Reporter
from .files import CHUNK, digest_of, read_text, require_space

TIMEOUT = 120
# How many tries in a row may bring nothing. The pause between them doubles.
STALLS_AT_FIRST = 2  # a few seconds in all
STALLS_ONCE_FLOWING = 8  # eight minutes
LONGEST_RETRY_AFTER = 300
LARGEST_RANGE = 16 << 30  # the Hub refuses to send one of its largest files in one piece


class Unreachable(Failure):
    """The server could not be reached, or the connection broke."""


class BrokenOff(Failure):
    """The file was arriving, and then stopped for good."""


class Refused(Failure):
    """The server answered with an error."""

    def __init__(self, url: str, error: urllib.error.HTTPError) -> None:
        super().__init__(f"{shown(url)} answered {error.code} {error.reason}.")
        self.status = error.code
        asked = re.fullmatch(r"([0-9]{1,9})", error.headers.get("Retry-After", ""))
        if not asked and error.code == HTTPStatus.TOO_MANY_REQUESTS:
            asked = re.search(r";\s*t=([0-9]{1,9})", error.headers.get("RateLimit", ""))
        self.retry_after = min(int(asked[1]), LONGEST_RETRY_AFTER) if asked else 0

    @property
    def is_temporary(self) -> bool:
        is_servers_fault = self.status >= HTTPStatus.INTERNAL_SERVER_ERROR
        return is_servers_fault or self.status == HTTPStatus.TOO_MANY_REQUESTS


@dataclass(frozen=True)
class Remote:
    url: str
    name: str
    size: int | None = None
    sha256: str | None = None
    git_sha1: str | None = None  # all that the Hub gives for small files
    authorization: str | None = field(default=None, repr=False)


class _DropCredentialsOnRedirect(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, request: urllib.request.Request, *rest: Any) -> Any:
        onward = super().redirect_request(request, *rest)
        if onward and (request.type, onward.type) == ("https", "http"):
            raise Failure(f"{request.host} redirects to plain HTTP, where anybody could change it.")
        if onward and _origin(onward.full_url) != _origin(request.full_url):
            onward.remove_header("Authorization")
        return onward


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc


def opener() -> urllib.request.OpenerDirector:
    """Make an opener that does not carry credentials through a redirect to another host."""
    return urllib.request.build_opener(_DropCredentialsOnRedirect)


def shown(url: str) -> str:
    """Return the URL without the parts that may hold a secret."""
    parts = urlsplit(url)
    address = parts.netloc.rpartition("@")[2]
    return f"{parts.scheme}://{address}{parts.path}"


def open_url(
    url: str, authorization: str | None = None, headers: dict[str, str] | None = None
) -> Any:
    request = urllib.request.Request(url, headers={"User-Agent": "llamawright", **(headers or {})})
    if authorization:
        request.add_header("Authorization", authorization)
    try:
        return opener().open(request, timeout=TIMEOUT)
    except urllib.error.HTTPError as error:
        raise Refused(url, error) from None
    except (OSError, http.client.HTTPException, ValueError) as error:
        reason = getattr(error, "reason", type(error).__name__)
        raise Unreachable(
            f"Cannot reach {shown(url)}: {reason}.", "Check the host's network."
        ) from None


def open_patiently(url: str, authorization: str | None, reporter: Reporter) -> Any:
    """Open a URL, and try again if its server says when."""
    for _ in range(STALLS_AT_FIRST):
        try:
            return open_url(url, authorization)
        except Refused as refusal:
            if not (refusal.is_temporary and refusal.retry_after):
                raise
            reporter.progress(f"waiting {refusal.retry_after} s, as {shown(url)} asks")
            time.sleep(refusal.retry_after)
    return open_url(url, authorization)


def download(remote: Remote, target: Path, reporter: Reporter) -> None:
    """Download to `target`, which appears only once it is complete and matches its checksum."""
    if target.exists():
        return
    partial = partial_of(target)
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    _fetch_with_retries(remote, partial, reporter)
    finish(remote, target, reporter)


def partial_of(target: Path) -> Path:
    """Name the file that holds what has arrived of `target` so far."""
    return target.with_name(f"{target.name}.part")


def finish(remote: Remote, target: Path, reporter: Reporter) -> None:
    """Give the partial file its final name, or discard it if its checksum is wrong."""
    partial = partial_of(target)
    expected = remote.sha256 or remote.git_sha1
    actual = _checksum_of(partial, remote, reporter)
    partial.with_suffix(".etag").unlink(missing_ok=True)
    if expected and actual != expected.lower():
        partial.unlink()
        raise Failure(
            f"{remote.name} has the checksum {actual}, not {expected}, so it was discarded.",
            "Run this again; if it repeats, the file or its stated checksum has changed.",
        )
    partial.replace(target)


def _checksum_of(path: Path, remote: Remote, reporter: Reporter) -> str | None:
    """Compute the kind of checksum that the remote states, if it states one."""
    if remote.sha256:
        return digest_of(path, reporter)
    if remote.git_sha1:
        git_header = b"blob %d\0" % path.stat().st_size
        return digest_of(path, reporter, algorithm="sha1", prefix=git_header)
    return None


def _fetch_with_retries(remote: Remote, partial: Path, reporter: Reporter) -> None:
    """Fill the partial file, trying for longer once some of it has arrived."""
    size_at_first = partial.stat().st_size
    stalls = 0
    while True:
        size_before = partial.stat().st_size
        failure = _try_to_fetch(remote, partial, reporter)
        if failure is None:
            return
        size = partial.stat().st_size
        stalls = 0 if size > size_before else stalls + 1
        has_flowed = size > size_at_first
        if has_flowed and stalls > STALLS_ONCE_FLOWING:
            raise BrokenOff(failure.cause, "Run this again to resume it.")
        if not has_flowed and stalls > STALLS_AT_FIRST:
            raise failure
        reporter.progress(f"waiting to resume {remote.name}")
        pause_asked = failure.retry_after if isinstance(failure, Refused) else 0
        time.sleep(max(2**stalls - 1, pause_asked))


def _try_to_fetch(remote: Remote, partial: Path, reporter: Reporter) -> Failure | None:
    """Try once. A failure that is worth another try is returned, and any other is raised."""
    try:
        is_whole = False
        while not is_whole:
            is_whole = _fetch_a_range(remote, partial, reporter)
    except Unreachable as failure:
        return failure
    except Refused as refusal:
        if not refusal.is_temporary:
            raise
        return refusal
    return None


def _fetch_a_range(remote: Remote, partial: Path, reporter: Reporter) -> bool:
    """Add the next range to the partial file, and return whether that made it whole."""
    offset = partial.stat().st_size
    etag_file = partial.with_suffix(".etag")
    headers = {"Range": f"bytes={offset}-{offset + LARGEST_RANGE - 1}"}
    # With no checksum, nothing else would notice halves of two files.
    if offset and not remote.sha256 and (etag := read_text(etag_file)):
        headers["If-Range"] = etag
    try:
        response = open_url(remote.url, remote.authorization, headers)
    except Refused as refusal:
        if refusal.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return True  # nothing is left to fetch
        raise
    is_a_range = response.status == HTTPStatus.PARTIAL_CONTENT
    with response, partial.open("ab" if is_a_range else "wb") as file:
        etag_file.write_text(response.headers.get("ETag", ""))
        start = file.tell()
        length = response.headers.get("Content-Length")
        end = start + int(length) if length else 0
        total = whole_length(response) or remote.size or 0
        require_space(partial.parent, total - start, remote.name)
        while chunk := _read(response, remote):
            file.write(chunk)
            reporter.progress(f"downloading {remote.name}", file.tell(), total, "bytes")
        size = file.tell()
    if size < end or (size < total and not (is_a_range and size > start)):
        raise _broken_off(remote)
    if total or not is_a_range:
        return size >= total
    return size - start < LARGEST_RANGE


def whole_length(response: Any) -> int:
    """Return the size of the file that a response is all or part of, or 0 if it does not say."""
    if response.status == HTTPStatus.PARTIAL_CONTENT:
        length = response.headers.get("Content-Range", "").rpartition("/")[2]
    else:
        length = response.headers.get("Content-Length", "")
    return int(length) if length.isdecimal() else 0


def _read(response: Any, remote: Remote) -> bytes:
    try:
        return bytes(response.read1(CHUNK))
    except (OSError, http.client.HTTPException):
        raise _broken_off(remote) from None


def _broken_off(remote: Remote) -> Failure:
    return Unreachable(
        f"The download of {shown(remote.url)} broke off.", "Run this again to resume it."
    )
