"""The one door to the Proxmox API. Whatever goes wrong behind it comes out as a Failure."""

import hashlib
import logging
import re
import ssl
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import requests
from proxmoxer import ProxmoxAPI, ResourceException
from requests.adapters import HTTPAdapter

from llamawright.agent.errors import BadInput, Failure
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox.refusals import Reason, Refused

HANDSHAKE_SECONDS = 10
# The command lists the cluster's CA first, and that is not the one.
WHERE_TO_COMPARE = (
    "the one that `pvenode cert info` on the node shows for pveproxy-ssl.pem, "
    "or else for pve-ssl.pem,"
)
Parameters = Mapping[str, str | int | None]
DEFAULT_PORT = 8006
# To connect and to answer. A node waits up to 30 s for another node before it says so itself.
TIMEOUT_SECONDS = (10, 45)
GATEWAY_STATUSES = {502, 503, 504}  # from a reverse proxy in front of Proxmox
RELAY_STATUSES = {595, 596}  # from Proxmox, which could not pass a request on


class TrustAdapter(HTTPAdapter):
    """Accepts the pinned certificate alone or, with no pin, one that a trusted authority signed."""

    def __init__(self, spec: ProxmoxSpec) -> None:
        self._trust: dict[str, Any] = {
            "ssl_context": _context(spec),
            "assert_fingerprint": spec.fingerprint,
        }
        super().__init__()

    def init_poolmanager(self, *args: Any, **kwargs: Any) -> None:
        super().init_poolmanager(*args, **kwargs | self._trust)


def verify_argument(spec: ProxmoxSpec) -> bool | str:
    """The `verify` with which requests neither undoes a pin nor adds authorities to `ca_file`."""
    if spec.fingerprint:
        return False
    return str(spec.ca_file) if spec.ca_file else True


def fingerprint_at(host: str, port: int) -> str:
    """The SHA-256 fingerprint of the certificate shown there, as `pvenode cert info` writes it."""
    certificate = ssl.get_server_certificate((host, port), timeout=HANDSHAKE_SECONDS)
    digest = hashlib.sha256(ssl.PEM_cert_to_DER_cert(certificate)).digest()
    return digest.hex(":").upper()


def handshake_failure(spec: ProxmoxSpec, host: str, port: int, reason: str) -> Failure:
    """Explain a TLS error, after a look at the certificate that the server shows."""
    try:
        fingerprint = fingerprint_at(host, port)
    except OSError:
        return Failure(
            f"No TLS connection could be made to {spec.api}: {reason}",
            "Check that `api` names the HTTPS port of a Proxmox node, usually 8006.",
        )
    if spec.fingerprint and _digits(spec.fingerprint) == _digits(fingerprint):
        return Failure(
            f"The TLS connection to {spec.api} broke: {reason}", "Run the command again."
        )
    problem = "is not the pinned one" if spec.fingerprint else f"is not trusted ({reason})"
    return Failure(
        f"The certificate of {spec.api} {problem}. Its SHA-256 fingerprint is {fingerprint}.",
        f"If {WHERE_TO_COMPARE} is the same, give it as --fingerprint, "
        "or put this line in the `proxmox:` block:\n"
        f'  fingerprint: "{fingerprint}"',
    )


def _digits(fingerprint: str) -> str:
    return fingerprint.replace(":", "").upper()


def _context(spec: ProxmoxSpec) -> ssl.SSLContext:
    if spec.fingerprint:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE  # urllib3 compares the pin before it sends anything
        return context
    try:
        context = ssl.create_default_context(cafile=spec.ca_file)
    except OSError as error:
        raise BadInput(
            f"Cannot load the CA certificate {spec.ca_file}: {error.strerror}",
            "Copy /etc/pve/pve-root-ca.pem from the node, and point `ca_file` at the copy.",
        ) from None
    # Most clusters' CAs have no keyUsage extension, which Python 3.13 began to insist on.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


# At that level it logs whole replies, and an error's may repeat the secret.
logging.getLogger("proxmoxer.core").addFilter(lambda record: record.levelno > logging.DEBUG)


class Unreachable(Failure):
    """No answer came, so a change that was asked for may or may not have been made."""


class Client:
    def __init__(self, spec: ProxmoxSpec, secret: str | None = None) -> None:
        self._spec = spec
        self._host, self._port = host_and_port(spec.api)
        self._secret = secret or spec.token_secret.reveal("Proxmox token secret")
        if not self._secret.isascii():
            raise BadInput(
                "The Proxmox token secret has characters outside ASCII.",
                "Use the value that `pveum user token add` printed.",
            )
        user, _, token_name = spec.token_id.partition("!")
        self._api = ProxmoxAPI(
            self._host,
            port=self._port,
            user=user,
            token_name=token_name,
            token_value=self._secret,
            verify_ssl=verify_argument(spec),
            timeout=TIMEOUT_SECONDS,
        )
        # proxmoxer has no public way to pin a certificate.
        session: requests.Session = self._api._store["session"]
        session.mount("https://", TrustAdapter(spec))
        # A proxy or a redirect would go round the adapter, and so round the pin.
        session.trust_env = False
        session.max_redirects = 0
        session.hooks["response"].append(_keep_the_message)

    def get(self, path: str, /, **parameters: str | int) -> Any:
        return self._required(self._call("get", path, parameters))

    def get_if_any(self, path: str) -> Any:
        """Like `get`, where Proxmox may have nothing to tell."""
        return self._call("get", path, {})

    def put(self, path: str, parameters: Parameters) -> None:
        """Ask for a change that is made at once, with no task."""
        self._call("put", path, parameters)

    def begin(self, method: str, path: str, parameters: Parameters | None = None) -> str:
        """Ask for a change, and return the UPID of the task that makes it."""
        return str(self._required(self._call(method, path, parameters or {})))

    def _required(self, data: Any) -> Any:
        if data is None:
            raise self._not_proxmox()
        return data

    def _call(self, method: str, path: str, parameters: Parameters) -> Any:
        try:
            resource = self._api(path.lstrip("/"))
            data = getattr(resource, method)(**parameters)
        except ResourceException as error:
            raise self._explain(method, path, error) from None
        except requests.exceptions.SSLError as error:
            reason = root_cause(error)
            if isinstance(_innermost(error), ssl.SSLEOFError):  # a busy node hung up
                raise self._unreachable(reason) from None
            raise handshake_failure(self._spec, self._host, self._port, reason) from None
        except requests.TooManyRedirects:
            raise self._not_proxmox() from None
        except requests.RequestException as error:
            raise self._unreachable(root_cause(error)) from None
        except (AttributeError, KeyError, TypeError):  # proxmoxer, on JSON of another shape
            raise self._not_proxmox() from None
        # This is what proxmoxer makes of a web page.
        if isinstance(data, dict) and "errors" in data:
            raise self._not_proxmox()
        return data

    def _explain(self, method: str, path: str, error: ResourceException) -> Failure:
        """Turn an HTTP error into the failure that the user sees."""
        text = self._without_secret(_error_text(error))
        named = re.match(r"/nodes/([^/]+)", path)
        node = named[1] if named else self._spec.node
        if error.status_code in RELAY_STATUSES and named:
            return Unreachable(
                f"Proxmox at {self._spec.api} answers, but its node {node} does not: {text}",
                f"Check that {node} is up, and runs pveproxy and pvedaemon. "
                "Running the command again carries on from here.",
            )
        if error.status_code in GATEWAY_STATUSES | RELAY_STATUSES:
            return self._unreachable(f"{error.status_code} {text}")
        # Proxmox itself answers 500 or 501 for what is missing.
        if error.status_code == HTTPStatus.NOT_FOUND:
            return self._not_proxmox()
        if error.status_code == HTTPStatus.UNAUTHORIZED:
            return BadInput(
                f"Proxmox does not accept the API token {self._spec.token_id}.",
                "Check `token_id` and the secret, and that the token has not expired.",
            )
        if Reason.NO_SUCH_NODE.matches(text):
            return BadInput(
                f"Proxmox has no node named {node}.",
                "Set `node` to a name that `pvesh get /nodes` lists.",
            )
        return Refused(
            f"answer {method.upper()} {path}",
            text,
            "Check the `proxmox:` block against that message.",
        )

    def _unreachable(self, reason: str) -> Failure:
        return Unreachable(
            f"No answer from Proxmox at {self._spec.api}: {self._without_secret(reason)}",
            "Check `api` and that the node is up. Running the command again carries on from here.",
        )

    def _not_proxmox(self) -> Failure:
        return BadInput(
            f"What answers at {self._spec.api} is not the Proxmox API.",
            "Set `api` to a node's own address and port, usually 8006.",
        )

    def _without_secret(self, text: str) -> str:
        return text.replace(self._secret, "***")


def _error_text(error: ResourceException) -> str:
    """Proxmox's message, with its complaint about each parameter if it has any."""
    text = str(error.content or error.status_message)
    if error.status_code == HTTPStatus.BAD_REQUEST and error.errors:
        complaints = [f"{name}: {str(fault).strip()}" for name, fault in error.errors.items()]
        text += " " + "; ".join(complaints)
    return text


def _keep_the_message(reply: requests.Response, **_: Any) -> None:
    """Copy an error's message from the body, where newer releases repeat it, to the reason phrase.

    proxmoxer reads only the reason phrase, which a reverse proxy drops.
    """
    if reply.status_code >= HTTPStatus.BAD_REQUEST:
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            reply.reason = reply.json()["message"].strip()


def root_cause(error: BaseException) -> str:
    """The operating system's words, without the layers that requests and urllib3 add."""
    error = _innermost(error)
    words = getattr(error, "verify_message", None) or getattr(error, "strerror", None)
    return str(words or error)


def _innermost(error: BaseException) -> BaseException:
    while inner := error.__cause__ or error.__context__:
        error = inner
    return error


def host_and_port(api: str) -> tuple[str, int]:
    try:
        address = urlsplit("https://" + api.removeprefix("https://"))
        return address.hostname or "", address.port or DEFAULT_PORT
    except ValueError as error:
        raise BadInput(
            f"`api: {api}` is not an address: {error}", "Write it as HOST or HOST:PORT."
        ) from None
