"""Filling in nginx's configuration. It changes only with a port, a limit or the certificate."""

import json
import ssl
from dataclasses import dataclass
from importlib.resources import files
from string import Template

from ..errors import Failure
from ..spec.addresses import Address, addresses_of
from ..store import codec
from ..store.layout import Layout
from ..store.state import State
from . import folder, nginx
from .record import Door
from .routes import generations_of, routes_of

NEXT_LINE = "\n            "
PASSING = (
    "proxy_pass $door_url;",
    "proxy_intercept_errors on;",
    "proxy_set_header Host $door_host;",
    "proxy_set_header Authorization $door_authorization;",
    'proxy_set_header X-Api-Key "";',
    'proxy_set_header Cookie "";',
    "proxy_set_header X-Llamawright-Hops $door_hops;",
    "proxy_hide_header X-Llamawright-Model;",
    "add_header X-Llamawright-Model $door_answered always;",
)
ASKING = (
    "proxy_method WAIT;",
    "proxy_pass_request_body off;",
    "proxy_pass_request_headers off;",
    'proxy_set_header Content-Length "";',
    "proxy_set_header X-Door-Model $door_model;",
    "proxy_set_header X-Door-Port $server_port;",
    "proxy_set_header X-Door-Sends $door_sends;",
)


class NginxTemplate(Template):
    delimiter = "%"  # `$` is nginx's own


@dataclass(frozen=True)
class Edition:
    """All the files that the door runs from."""

    texts: dict[str, str]  # by name
    listeners: list[Address]
    greeting: nginx.Greeting  # what an nginx says that has loaded them


def edition_of(layout: Layout, door: Door, state: State) -> Edition:
    listeners = _listeners(door, state)
    script = _shipped(folder.SCRIPT)
    template = NginxTemplate(_shipped(folder.CONFIG))
    values = _values(door, listeners)
    version = codec.fingerprint(template.template, values, script, door.certificate)
    greeting = nginx.Greeting(version, tuple(address.port for address in listeners))
    texts = {
        folder.ROUTES: codec.dumps(routes_of(layout, door, state)),
        folder.SCRIPT: script,
        folder.CERTIFICATE: door.certificate,
        folder.CONFIG: template.substitute(values, greeting=codec.dumps(greeting)),
    }
    return Edition(texts, listeners, greeting)


def _listeners(door: Door, state: State) -> list[Address]:
    """List the ports. The door's own waits while a server, soon to move, still has it."""
    servers = [generation.settings for generation in generations_of(door, state).values()]
    listeners = [addresses_of(server).public for server in servers if server.behind_door]
    if all(server.port != door.settings.port for server in servers):
        listeners.append(Address(door.settings.listen, door.settings.port))
    return listeners


def _values(door: Door, listeners: list[Address]) -> dict[str, object]:
    pair = f"ssl_certificate {folder.CERTIFICATE}; ssl_certificate_key {folder.CERTIFICATE};"
    lines = [_listen_line(door, address) for address in listeners]
    return {
        "module": _quoted(str(nginx.script_module())),
        "max_body": door.settings.max_body,
        "body_buffer": 2 * door.settings.max_body,  # chunks bring their own headers
        "trust": _trust(door),
        # With no line at all, nginx would take port 80.
        "listeners": " ".join(lines) or f"listen unix:{folder.IDLE_SOCKET};",
        "certificate": pair if door.certificate else "",
        "passing": NEXT_LINE.join(PASSING),
        "asking": NEXT_LINE.join(ASKING),
    }


def _listen_line(door: Door, address: Address) -> str:
    """With `reuseport`, what ik_llama.cpp's connections leave behind does not keep the port."""
    options = ["reuseport", "backlog=4096"]
    if door.certificate and address == (door.settings.listen, door.settings.port):
        options.append("ssl")
    if address.listen == "::":
        options.append("ipv6only=off")
    return f"listen {address} {' '.join(options)};"


def _trust(door: Door) -> str:
    if not any(remote.settings.url.startswith("https:") for remote in door.remotes.values()):
        return ""
    authorities = ssl.get_default_verify_paths().cafile
    if authorities is None:
        cause = "The host has no file of certificate authorities, to check a remote's against."
        raise Failure(cause, "Install the package ca-certificates.")
    trusted = f"proxy_ssl_trusted_certificate {_quoted(authorities)};"
    return f"proxy_ssl_verify on; proxy_ssl_verify_depth 5; {trusted}"


def _quoted(path: str) -> str:
    return json.dumps(path, ensure_ascii=False)  # nginx reads the same escapes


def _shipped(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")
