"""What the user's SSH set-up says of an address. OpenSSH itself reads it."""

import getpass
import os
import pwd
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from llamawright.agent.errors import BadInput

SSH_PORT = 22
ENDS_IN_A_PORT = re.compile(r"^[^:]*:\d+$|\]:\d+$")  # an IPv6 address needs brackets to have one
# With no IdentityFile, OpenSSH lists its usual ones, which paramiko tries unasked.
USUAL_KEYS = {"~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"}
TIMEOUT = 60  # `Match exec` may run anything


@dataclass(frozen=True)
class Destination:
    name: str  # as it was given
    hostname: str
    user: str
    port: int
    keys: tuple[str, ...] = ()
    jumps: tuple[str, ...] = ()  # addresses, the nearest first
    proxy_command: str | None = None


def resolve(address: str) -> Destination:
    """Read `[user@]host[:port]`, and fill in what it leaves out."""
    user, _, name = address.removeprefix("ssh://").rpartition("@")
    port = ""
    if ENDS_IN_A_PORT.search(name):
        name, _, port = name.rpartition(":")
    name = name.strip("[]")
    if not shutil.which("ssh"):
        return Destination(name, name, user or getpass.getuser(), int(port or SSH_PORT))
    options = _options(name, user, port)
    hostname, user, port = (options[key][0] for key in ("hostname", "user", "port"))
    tokens = {"%": "%", "h": hostname, "n": name, "p": port, "r": user}
    tokens |= {"d": str(Path.home()), "u": getpass.getuser()}

    def expanded(text: str) -> str:
        return re.sub("%(.)", lambda token: tokens.get(token[1], token[0]), text)

    listed = options.get("identityfile", [])
    keys = [] if set(listed) > USUAL_KEYS else [Path(expanded(key)).expanduser() for key in listed]
    jumps = [jump for line in options.get("proxyjump", []) for jump in line.split(",")]
    command = next(iter(options.get("proxycommand", [])), None)
    return Destination(
        name=name,
        hostname=hostname,
        user=user,
        port=int(port),
        keys=tuple(str(key) for key in keys if key.is_file()),
        jumps=tuple(jumps),
        proxy_command=expanded(command) if command else None,
    )


def _options(name: str, user: str, port: str) -> dict[str, list[str]]:
    command = ["ssh", "-G", "-T", *_file_of_this_home()]
    if user:
        command += ["-l", user]
    if port:
        command += ["-p", port]
    try:
        finished = subprocess.run(
            [*command, "--", name],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise BadInput(f"`ssh -G {name}` did not end.", "Check your `Match exec` lines.") from None
    if finished.returncode != 0:
        cause = f"OpenSSH cannot work out `{name}`: {finished.stderr.strip()}"
        raise BadInput(cause, f"Correct that, and try it with: ssh -G {name}")
    options: dict[str, list[str]] = {}
    for line in finished.stdout.splitlines():
        key, _, value = line.partition(" ")
        options.setdefault(key, []).append(value)
    return options


def _file_of_this_home() -> list[str]:
    """OpenSSH takes the home folder from the account, and every other program from $HOME."""
    homes = [account.pw_dir for account in pwd.getpwall() if account.pw_uid == os.getuid()]
    file = Path.home() / ".ssh/config"
    if str(Path.home()) in homes:
        return []
    return ["-F", str(file) if file.is_file() else os.devnull]
