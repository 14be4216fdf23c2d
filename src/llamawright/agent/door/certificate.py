"""The owner's TLS certificate. The door's account may not read it, and so gets a copy."""

import ssl

from ..errors import BadInput
from ..host import Host
from ..spec.door_spec import TlsSpec
from ..store.layout import host_path


def read_certificate(host: Host, tls: TlsSpec | None) -> str:
    """Return the chain and its key as one PEM text, once OpenSSL has accepted the pair."""
    if tls is None:
        return ""
    chain = host_path(tls.certificate, host.setup.home)
    key = host_path(tls.key, host.setup.home)
    try:
        texts = [file.read_text(encoding="utf-8-sig", errors="replace") for file in (chain, key)]
    except OSError as error:
        cause = f"The door cannot read {error.filename}: {error.strerror}."
        raise BadInput(cause, "Correct `door.tls`, whose paths are on the host.") from None
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(chain, key, password=b"")
    except OSError as error:
        cause = f"{chain} and {key} are not a certificate and its key ({error.strerror})."
        raise BadInput(cause, "Give PEM files that belong together, with no passphrase.") from None
    return "\n".join(texts)
