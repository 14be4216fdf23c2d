"""How the API's certificate is trusted, and what to say when it is not."""

import hashlib
import ssl
from typing import Any

from requests.adapters import HTTPAdapter

from llamawright.agent.errors import BadInput, Failure
from llamawright.config.proxmox import ProxmoxSpec

HANDSHAKE_SECONDS = 10
# The command lists the cluster's CA first, and that is not the one.
WHERE_TO_COMPARE = (
    "the one that `pvenode cert info` on the node shows for pveproxy-ssl.pem, "
    "or else for pve-ssl.pem,"
)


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
