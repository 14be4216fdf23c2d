"""The one door to the Proxmox API. Whatever goes wrong behind it comes out as a Failure."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import requests
from proxmoxer import ProxmoxAPI, ResourceException

from llamawright.agent.errors import BadInput, Failure
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox import tls
from llamawright.proxmox.refusals import Reason, Refused

Parameters = Mapping[str, str | int | None]

DEFAULT_PORT = 8006
# To connect and to answer. A node waits up to 30 s for another node before it says so itself.
TIMEOUT_SECONDS = (10, 45)
GATEWAY_STATUSES = {502, 503, 504, 595, 596}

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
            verify_ssl=tls.verify_argument(spec),
            timeout=TIMEOUT_SECONDS,
        )
        # proxmoxer has no public way to pin a certificate.
        session: requests.Session = self._api._store["session"]
        session.mount("https://", tls.TrustAdapter(spec))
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
            raise self._explain(f"{method.upper()} {path}", error) from None
        except requests.exceptions.SSLError as error:
            reason = root_cause(error)
            raise tls.handshake_failure(self._spec, self._host, self._port, reason) from None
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

    def _explain(self, request: str, error: ResourceException) -> Failure:
        """Turn an HTTP error into the failure that the user sees."""
        text = self._without_secret(_error_text(error))
        if error.status_code in GATEWAY_STATUSES:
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
                f"Proxmox has no node named {self._spec.node}.",
                "Set `node` to a name that `pvesh get /nodes` lists.",
            )
        return Refused(
            f"answer {request}", text, "Check the `proxmox:` block against that message."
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
    while inner := error.__cause__ or error.__context__:
        error = inner
    words = getattr(error, "verify_message", None) or getattr(error, "strerror", None)
    return str(words or error)


def host_and_port(api: str) -> tuple[str, int]:
    try:
        address = urlsplit("https://" + api.removeprefix("https://"))
        return address.hostname or "", address.port or DEFAULT_PORT
    except ValueError as error:
        raise BadInput(
            f"`api: {api}` is not an address: {error}", "Write it as HOST or HOST:PORT."
        ) from None
