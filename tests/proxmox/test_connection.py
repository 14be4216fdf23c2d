"""Trust, the secret, and servers that do not answer as Proxmox does."""

import logging
import socket
import socketserver
import ssl
import traceback

import pytest

from llamawright.agent.errors import BadInput, Failure
from tests.lab.pve.server import Certificate, Handler, Rejection, serving
from tests.proxmox.support import KEY


@pytest.fixture
def other_certificate(tmp_path):
    return Certificate(tmp_path)


@pytest.mark.parametrize("trust", ["nothing", "another pin", "another authority"])
def test_an_untrusted_certificate_gets_no_request_and_shows_its_pin(pve, machine, other_certificate, trust):
    settings = {
        "nothing": {"fingerprint": None},
        "another pin": {"fingerprint": other_certificate.fingerprint},
        "another authority": {"fingerprint": None, "ca_file": other_certificate.file},
    }[trust]
    with pytest.raises(Failure, match=r"is not (trusted|the pinned one)") as caught:
        machine(**settings).find()
    assert caught.value.fix.endswith(f'fingerprint: "{pve.certificate.fingerprint}"')
    assert pve.requests == []


def test_each_way_of_trusting_the_certificate(pve, machine):
    machine(fingerprint=None, ca_file=pve.certificate.file).find()
    machine(fingerprint=pve.certificate.fingerprint.replace(":", "").lower()).find()
    machine(api=f"https://{pve.settings()['api']}/").find()
    assert len(pve.requests) == 3


def test_a_ca_file_that_holds_no_certificate(machine, tmp_path):
    (tmp_path / "ca.pem").write_text("not a certificate")
    with pytest.raises(BadInput, match="Cannot load the CA certificate"):
        machine(fingerprint=None, ca_file=tmp_path / "ca.pem").find()


def test_the_controllers_proxy_is_not_used(pve, machine, monkeypatch):
    monkeypatch.delenv("no_proxy")
    monkeypatch.delenv("NO_PROXY", raising=False)
    with serving(Handler) as proxy:
        monkeypatch.setenv("https_proxy", f"http://{proxy}")
        machine().find()
    assert pve.requests


def test_the_secret_is_not_read_until_it_is_needed(machine, monkeypatch):
    monkeypatch.delenv("PROXMOX_TOKEN_SECRET")
    unconnected = machine()
    with pytest.raises(BadInput, match="PROXMOX_TOKEN_SECRET"):
        unconnected.find()


@pytest.mark.parametrize(("secret", "message"), [("hunter2", "does not accept"), ("hunter2\u2019", "ASCII")])
def test_a_wrong_secret_is_not_repeated(machine, monkeypatch, secret, message):
    monkeypatch.setenv("PROXMOX_TOKEN_SECRET", secret)
    with pytest.raises(BadInput, match=message) as caught:
        machine().find()
    assert "hunter2" not in str(caught.value)


def test_the_secret_is_in_no_log_or_message_even_if_the_server_repeats_it(pve, machine, reporter, caplog):
    for logger in ("", "proxmoxer.core", "proxmoxer.backends.https"):
        caplog.set_level(logging.DEBUG, logger)
    pve.fail("status/start", 500, f"cannot handle {pve.secret}")
    with pytest.raises(Failure, match="cannot handle") as caught:
        machine().ensure(KEY)
    assert "status/start" in caplog.text
    assert pve.secret not in f"{caplog.text} {reporter} {traceback.format_exception(caught.value)}"


def test_a_refused_parameter_is_named(machine):
    with pytest.raises(Failure, match="cpu: invalid format"):
        machine(cpu="kvm64,flags=+avx2").ensure(KEY)


def test_a_port_where_nothing_listens(machine):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(Failure, match=r"No answer from Proxmox at [\d.:]+: Connection refused\n"):
            machine(api=f"127.0.0.1:{reserved.getsockname()[1]}").find()


def test_a_port_that_cannot_exist(machine):
    with pytest.raises(BadInput, match="is not an address"):
        machine(api="127.0.0.1:99999").find()


def test_a_port_without_tls(machine):
    with serving(Handler) as address, pytest.raises(Failure, match="No TLS connection"):
        machine(api=address).find()


@pytest.mark.parametrize(
    ("status", "body"), [(200, b"<html>"), (200, b"{}"), (200, b"[]"), (302, b""), (404, b"<html>")]
)
def test_another_web_server(machine, other_certificate, status, body):
    class UnitContext(Handler):
        def do_GET(self):
            self.reply(status, "Hello", body)

        def end_headers(self):
            self.send_header("Location", "/login")
            super().end_headers()

    with (
        serving(UnitContext, other_certificate.context) as address,
        pytest.raises(BadInput, match="not the Proxmox"),
    ):
        machine(api=address, fingerprint=other_certificate.fingerprint).find()


def test_a_handshake_that_a_busy_node_drops_does_not_end_the_wait_for_a_task(pve, machine, monkeypatch):
    to_drop = []

    def accepts(server, link, address):
        if not (to_drop and isinstance(link, ssl.SSLSocket)):
            return True
        to_drop.pop()
        socket.socket.recv(link, 65536)  # left unread, the greeting would draw a reset
        return False

    def hang_up():  # so that the next question needs a new connection
        to_drop.append(True)
        raise Rejection(0, "")

    monkeypatch.setattr(socketserver.BaseServer, "verify_request", accepts)
    pve.before(":qmcreate:.*/status", hang_up)
    machine().ensure(KEY)
    assert pve.vms[100].running and not to_drop
