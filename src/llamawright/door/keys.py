"""Who may come in: a client's key, and the web page that it may be calling from."""

import base64
import ipaddress
from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from llamawright.agent.door.table import Accepted, digest_of
from llamawright.agent.spec.door_spec import DoorSpec
from llamawright.door.refusals import Refusal

ANYONE = Accepted("")  # where no key is asked for
# Nobody can register a name under these, and so point it at this machine from a web page.
PRIVATE_SUFFIXES = (".localhost", ".local", ".lan", ".home", ".home.arpa", ".internal")
OF_A_PROXY = ("forwarded", "x-forwarded-", "x-real-ip", "via", "x-llamawright-hops")
Headers = Mapping[str, str]


def key_of(
    headers: Headers, accepted: Sequence[Accepted], now: float, is_a_page: bool = False
) -> Accepted | None:
    if not accepted:
        return ANYONE
    scheme, _, credentials = headers.get("Authorization", "").partition(" ")
    given = [
        headers.get("X-Api-Key", ""),
        credentials.strip() if scheme.lower() == "bearer" else "",
    ]
    # A browser sends its password unasked, so that must open nothing but the pages.
    if scheme.lower() == "basic" and is_a_page:
        with suppress(ValueError):
            given.append(base64.b64decode(credentials).decode().partition(":")[2])
    digests = [digest_of(key) for key in given if key]
    valid = [key for key in accepted if key.until is None or now < key.until]
    return next((key for key in valid if key.digest in digests), None)


def locked_out() -> Refusal:
    return Refusal(
        "invalid_api_key",
        "The API key is missing or wrong. The host's owner can show it with `llamawright connect`.",
    )


def require_a_known_origin(headers: Headers, settings: DoorSpec) -> None:
    origin = headers.get("Origin")
    if origin is None or any(_is_like(origin, allowed) for allowed in settings.origins):
        return
    if not is_its_own_origin(headers) and not _is_loopback(_hostname_of(origin)):
        message = f"Pages from {origin} may not call this door. Add that to `door.origins`."
        raise Refusal("origin_forbidden", message)


def _is_like(origin: str, allowed: str) -> bool:
    """One `*` stands for any text, as in `chrome-extension://*`."""
    start, star, end = allowed.lower().partition("*")
    rest = origin.lower().removeprefix(start)
    return origin.lower().startswith(start) and (rest.endswith(end) if star else not rest)


def is_its_own_origin(headers: Headers) -> bool:
    """Browsers say so over HTTPS, which holds even behind a proxy that changes `Host`."""
    origin = headers.get("Origin")
    if origin is None or headers.get("Sec-Fetch-Site") == "same-origin":
        return True
    return origin.partition("://")[2].lower() == headers.get("Host", "").lower()


def is_at_the_host(headers: Headers, address: str) -> bool:
    """A proxy on the host brings others' requests from loopback, with its name or a header."""
    is_forwarded = any(name.lower().startswith(OF_A_PROXY) for name in headers)
    name = _hostname_of(f"//{headers.get('Host', '')}")
    return _is_loopback(address.removeprefix("::ffff:")) and _is_loopback(name) and not is_forwarded


def require_a_known_host(headers: Headers, settings: DoorSpec) -> None:
    """With no key, a web page could otherwise reach the door by pointing its own name at it."""
    name = _hostname_of(f"//{headers.get('Host', 'localhost')}")
    known = [(settings.hostname or "").lower(), *map(_hostname_of, settings.origins)]
    is_private = "." not in name or name.endswith(PRIVATE_SUFFIXES) or _address_of(name)
    if not name or not (is_private or name in known):
        message = f"This door has no key, and does not know the name {name}. Set `door.hostname`."
        raise Refusal("origin_forbidden", message)


def _hostname_of(url: str) -> str:
    with suppress(ValueError):
        return (urlsplit(url).hostname or "").rstrip(".")
    return ""


def _address_of(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(name)
    return None


def _is_loopback(name: str) -> bool:
    address = _address_of(name)
    return address.is_loopback if address else f".{name}".endswith(".localhost")
