"""The one door to the Proxmox API. Whatever goes wrong behind it comes out as a Failure."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import requests
from proxmoxer import ProxmoxAPI, ResourceException

from llamawright.agent.errors import BadInput, Failure
from llamawright.config.proxmox import ProxmoxSpec
from llamawright.proxmox import tls

Parameters = Mapping[str, str | int | None]

DEFAULT_PORT = 8006
# To connect and to answer. A node waits up to 30 s for another node before it says so itself.
TIMEOUT_SECONDS = (10, 45)
GATEWAY_STATUSES = {502, 503, 504, 595, 596}
FIXES = {
    "Permission check failed": "Grant the API token that privilege; docs/proxmox.md has the pveum lines.",
    "no quorum": "Bring enough nodes back for the cluster to have a quorum; see `pvecm status`.",
    "is locked": "Wait for the job that holds the VM. If none is running, clear it with `qm unlock ID`.",
    "can't lock file": "Another job is using the VM. Wait for it, then run the command again.",
    **dict.fromkeys(
        ("No space left", "out of space", "nsufficient free"),
        "Free some space on that storage, or name another in the host file.",
    ),
    "powerdown failed": "The guest did not shut down. Do that from inside it, then run the command again.",
    "snapshot feature is not available": "Its storage takes no snapshots. Back the VM up, and set `snapshot: false`.",
}


class Unreachable(Failure):
    """No answer came, so a change that was asked for may or may not have been made."""


class Refused(Failure):
    """Proxmox said no, in a reply or as the result of a task."""

    def __init__(self, action: str, reason: str, fix: str = "") -> None:
        known = (known_fix for phrase, known_fix in FIXES.items() if phrase in reason)
        super().__init__(f"Proxmox could not {action}: {reason}", next(known, fix))
        self.reason = reason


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
        session: requests.Session = self._api._store["session"]  # proxmoxer has no public way to pin
        session.mount("https://", tls.TrustAdapter(spec))
        # A proxy or a redirect would go round the adapter, and so round the pin.
        session.trust_env = False
        session.max_redirects = 0
        session.hooks["response"].append(_keep_the_message)

    def get(self, path: str, /, **parameters: str | int) -> Any:
        return self._call("get", path, parameters)

    def begin(self, method: str, path: str, parameters: Parameters | None = None) -> str:
        """Ask for a change, and return the UPID of the task that makes it."""
        return str(self._call(method, path, parameters or {}))

    def _call(self, method: str, path: str, parameters: Parameters) -> Any:
        try:
            data = getattr(self._api(path.lstrip("/")), method)(**parameters)
        except ResourceException as error:
            raise self._refusal(f"{method.upper()} {path}", error) from None
        except requests.exceptions.SSLError as error:
            raise tls.handshake_failure(self._spec, self._host, self._port, root_cause(error)) from None
        except requests.TooManyRedirects:
            raise self._not_proxmox() from None
        except requests.RequestException as error:
            raise self._unreachable(root_cause(error)) from None
        except (AttributeError, KeyError, TypeError):  # proxmoxer, on JSON of another shape
            raise self._not_proxmox() from None
        if data is None or (isinstance(data, dict) and "errors" in data):  # proxmoxer, on a web page
            raise self._not_proxmox()
        return data

    def _refusal(self, request: str, error: ResourceException) -> Failure:
        reason = str(error.content or error.status_message)
        if error.status_code == 400 and error.errors:
            reason += " " + "; ".join(f"{name}: {str(text).strip()}" for name, text in error.errors.items())
        reason = reason.replace(self._secret, "***")
        if error.status_code in GATEWAY_STATUSES:
            return self._unreachable(f"{error.status_code} {reason}")
        if error.status_code == 404:  # Proxmox itself answers 500 or 501 for what is missing
            return self._not_proxmox()
        if error.status_code == 401:
            return BadInput(
                f"Proxmox does not accept the API token {self._spec.token_id}.",
                "Check `token_id` and the secret, and that the token has not expired.",
            )
        if "hostname lookup" in reason:
            return BadInput(
                f"Proxmox has no node named {self._spec.node}.",
                "Set `node` to a name that `pvesh get /nodes` lists.",
            )
        return Refused(f"answer {request}", reason, "Check the `proxmox:` block against that message.")

    def _unreachable(self, reason: str) -> Failure:
        return Unreachable(
            f"No answer from Proxmox at {self._spec.api}: {reason.replace(self._secret, '***')}",
            "Check `api` and that the node is up. Running the command again carries on from here.",
        )

    def _not_proxmox(self) -> Failure:
        return BadInput(
            f"What answers at {self._spec.api} is not the Proxmox API.",
            "Set `api` to a node's own address and port, usually 8006.",
        )


def _keep_the_message(reply: requests.Response, **_: Any) -> None:
    """proxmoxer reads only the reason phrase, which a reverse proxy drops. Newer releases repeat it in the body."""
    if reply.status_code >= 400:
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            reply.reason = reply.json()["message"].strip()


def root_cause(error: BaseException) -> str:
    """The operating system's words, without the layers that requests and urllib3 put round them."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(getattr(error, "verify_message", None) or getattr(error, "strerror", None) or error)


def host_and_port(api: str) -> tuple[str, int]:
    try:
        address = urlsplit("https://" + api.removeprefix("https://"))
        return address.hostname or "", address.port or DEFAULT_PORT
    except ValueError as error:
        raise BadInput(f"`api: {api}` is not an address: {error}", "Write it as HOST or HOST:PORT.") from None
