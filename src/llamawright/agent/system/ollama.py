"""How an Ollama on this machine is set up, which its environment alone decides."""

import ipaddress
import pwd
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ..spec.addresses import LOOPBACK, Address
from .files import read_text

USUAL_PORT = 11434
PORT_OF_SCHEME = {"http": 80, "https": 443}
HOST_AND_PORT = re.compile(r"(?:\[(.*)\]|([^:]*)):([^:]*)")
SERVICE_HOME = "/usr/share/ollama"
STORE_IN_A_HOME = ".ollama/models"


def variable(environment: Mapping[str, str], name: str) -> str:
    """Ollama drops the spaces and quotes around a value."""
    return environment.get(name, "").strip().strip("\"'")


def address_in(environment: Mapping[str, str]) -> Address:
    """Return where it listens. That may be a host's name, if the variable has one."""
    scheme, _, rest = variable(environment, "OLLAMA_HOST").rpartition("://")
    usual_port = PORT_OF_SCHEME.get(scheme, USUAL_PORT)
    place = rest.partition("/")[0]
    split = HOST_AND_PORT.fullmatch(place)
    if split is None:
        return Address(_spelt(place.strip("[]") or LOOPBACK), usual_port)
    port = int(split[3]) if re.fullmatch(r"[0-9]{1,5}", split[3]) else usual_port
    return Address(_spelt(split[1] or split[2] or "0.0.0.0"), port)


def _spelt(name: str) -> str:
    with suppress(ValueError):
        return str(ipaddress.ip_address(name))
    return LOOPBACK if name == "localhost" else name


def store_in(environment: Mapping[str, str], folder: str = "/") -> Path | None:
    """Return the folder of its models. A relative one starts from `folder`."""
    if given := variable(environment, "OLLAMA_MODELS"):
        return Path("/", folder, given)
    return Path(environment["HOME"], STORE_IN_A_HOME) if environment.get("HOME") else None


def environment_of_unit(properties: str) -> dict[str, str]:
    """Read what `systemctl show` prints of a unit's User, Environment and EnvironmentFiles."""
    shown = [line.partition("=")[::2] for line in properties.splitlines()]
    assignments = []
    with suppress(KeyError):
        assignments.append(f"HOME={pwd.getpwnam(dict(shown)['User'] or 'root').pw_dir}")
    with suppress(ValueError):
        assignments += shlex.split(dict(shown).get("Environment", ""))
    for name, value in shown:  # these override the unit's own lines
        if name == "EnvironmentFiles":
            assignments += read_text(value.partition(" (ignore_errors=")[0]).splitlines()
    return dict(each.strip().partition("=")[::2] for each in assignments if "=" in each)
