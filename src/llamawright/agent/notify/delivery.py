"""Handing a message to a URL or a program, and telling whether a failure may pass.

No failure quotes an error's text or an answer, since those may quote a URL or a command.
"""

import errno
import http.client
import json
import os
import re
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import urljoin, urlsplit

from ..errors import Failure

HTTP_TIMEOUT = 10
COMMAND_TIMEOUT = 20
LONGEST_REPLY = 4096  # bytes that are read
MOST_REDIRECTS = 5
LONGEST_RETRY_AFTER = 86400
USER_AGENT = "llamawright"  # Cloudflare refuses Python's own
REDIRECTS = (301, 302, 307, 308)
FOUND = 302
PASSING_STATUSES = (408, 425, 429, *range(500, 600))
PASSING_ERRORS = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE, errno.EIO)

CHECK_URL = "Check its URL, and run `llamawright provision`."
CHECK_TOKEN = "Check its URL and `token`, and run `llamawright provision`."
CHECK_NETWORK = "Check its URL, and that the host can reach it."
CHECK_COMMAND = "Check its `command` on the host."
PING_LESS_OFTEN = "Try again in a minute. If it goes on, raise `watch.heartbeat`."
TRY_LATER = "The service is down or busy; try again later."


class Undelivered(Failure):
    def __init__(
        self, cause: str, fix: str, may_pass: bool = False, retry_after: float = 0
    ) -> None:
        super().__init__(cause, fix)
        self.may_pass = may_pass
        self.retry_after = retry_after


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Python would follow one with a GET, which loses the message and seems to succeed."""

    def redirect_request(self, *_: Any) -> None:
        return None


def post(url: str, token: str, body: str, headers: dict[str, str]) -> None:
    try:
        _post_through_redirects(url, token, body.encode(), {"User-Agent": USER_AGENT} | headers)
    except (OSError, http.client.HTTPException, ValueError) as error:
        reason = error.reason if isinstance(error, urllib.error.URLError) else error
        if isinstance(reason, str | http.client.InvalidURL) or not _is_of_the_network(reason):
            raise Undelivered("its URL or token cannot be sent", CHECK_TOKEN) from None
        raise Undelivered(type(reason).__name__, CHECK_NETWORK, may_pass=True) from None


def _is_of_the_network(error: BaseException) -> bool:
    return isinstance(error, OSError | http.client.HTTPException)


def _post_through_redirects(url: str, token: str, body: bytes, headers: dict[str, str]) -> None:
    was_turned_away = False
    for _ in range(1 + MOST_REDIRECTS):
        status, answer, reply = _post_once(url, token, body, headers)
        if status not in REDIRECTS or "Location" not in answer:
            _require_success(status, answer)
            _require_no_refusal_in(reply)
            # As by a login in front of the service, or by Slack for a URL that it does not know.
            if was_turned_away and answer.get_content_type() == "text/html":
                raise Undelivered("redirected to a web page", CHECK_TOKEN)
            return
        onward = urljoin(url, answer["Location"])
        if urlsplit(onward).scheme not in ("https", urlsplit(url).scheme):
            raise Undelivered("redirected to a URL that is not HTTPS", CHECK_URL)
        if not _is_the_same_server(url, onward):
            token = ""
        was_turned_away = was_turned_away or status == FOUND
        url = onward
    raise Undelivered("too many redirects", CHECK_URL)


def _post_once(
    url: str, token: str, body: bytes, headers: dict[str, str]
) -> tuple[int, http.client.HTTPMessage, bytes]:
    if urlsplit(url).scheme not in ("http", "https"):
        raise Undelivered("its URL does not start with http:// or https://", CHECK_URL)
    request = urllib.request.Request(url, body, headers)
    if token:
        request.add_header("Authorization", f"Bearer {token}")
    try:
        response = urllib.request.build_opener(_NoRedirects).open(request, timeout=HTTP_TIMEOUT)
    except urllib.error.HTTPError as refusal:
        response = refusal
    with response:
        reply = b""
        with suppress(OSError, http.client.HTTPException):  # the message has arrived all the same
            reply = response.read1(LONGEST_REPLY)
        return response.status, response.headers, reply


def _is_the_same_server(url: str, onward: str) -> bool:
    """A move from HTTP to HTTPS counts as the same, unless a port is named and changes."""
    return urlsplit(url).netloc == urlsplit(onward).netloc


def _require_success(status: int, answer: http.client.HTTPMessage) -> None:
    if status in PASSING_STATUSES:
        pause = _seconds_in(answer.get("Retry-After", "").strip())
        raise Undelivered(str(status), TRY_LATER, True, min(pause, LONGEST_RETRY_AFTER))
    if status not in range(200, 300):
        raise Undelivered(str(status), CHECK_TOKEN)


def _require_no_refusal_in(reply: bytes) -> None:
    """Healthchecks' own service, and some that answer in JSON, refuse with status 200."""
    if reply.strip() == b"OK (not found)":
        raise Undelivered("the service does not know that check", CHECK_URL)
    if reply.strip() == b"OK (rate limited)":
        raise Undelivered("the service has had too many pings", PING_LESS_OFTEN, may_pass=True)
    with suppress(ValueError, AttributeError, RecursionError):
        if json.loads(reply).get("ok") is False:
            raise Undelivered("the service did not take it", CHECK_TOKEN)


def _seconds_in(retry_after: str) -> float:
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after):
        return float(retry_after)
    try:
        date = parsedate_tz(retry_after)
        return max(0, mktime_tz(date) - time.time()) if date else 0
    except (ValueError, OverflowError):
        return 0


def run(command: tuple[str, ...], text: str) -> None:
    try:
        status = subprocess.run(
            command,
            input=text.encode(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=COMMAND_TIMEOUT,
        ).returncode
    except subprocess.TimeoutExpired:
        raise Undelivered(f"no end in {COMMAND_TIMEOUT} s", CHECK_COMMAND, may_pass=True) from None
    except (OSError, ValueError) as error:
        may_pass = getattr(error, "errno", None) in PASSING_ERRORS
        raise Undelivered(type(error).__name__, CHECK_COMMAND, may_pass) from None
    if status:
        # A script that filters with grep exits with 1, and must not hold up all later messages.
        may_pass = status == os.EX_TEMPFAIL or status < 0
        raise Undelivered(f"exit status {status}", CHECK_COMMAND, may_pass)
