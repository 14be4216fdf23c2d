"""The distribution's nginx: finding it, trying a configuration, becoming it, and asking it."""

import json
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse
from pathlib import Path

from ..errors import Failure
from ..store import codec
from ..store.programs import CANNOT_RUN
from ..system import commands
from ..system.files import last_lines
from ..system.packages import Tool
from .folder import CONFIG, CONTROL_SOCKET, IDLE_SOCKET, OWN, PID_FILE, Folder

PROGRAM_FOLDERS = "/usr/sbin:/usr/bin:/sbin"
MODULE_FOLDERS = ("/usr/lib/nginx/modules", "/usr/lib64/nginx/modules")
LINES_SHOWN = 3


@dataclass(frozen=True)
class Greeting:
    version: str
    ports: tuple[int, ...]


def is_installed() -> bool:
    return bool(shutil.which("nginx", path=PROGRAM_FOLDERS) and _modules())


NGINX = Tool(
    "nginx with njs",
    is_installed,
    ("nginx libnginx-mod-http-js", "nginx nginx-module-njs", "nginx nginx-mod-njs"),
    unwanted_service="nginx",
)


def script_module() -> Path:
    if not is_installed():
        raise Failure(f"The host lacks {NGINX.name}.", "Run provision, which installs it.")
    return _modules()[0]


def check(texts: Mapping[str, str]) -> None:
    """Raise unless nginx accepts these files. They are tried away from those in use."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, OWN).mkdir()
        for name, text in texts.items():
            Path(scratch, name).write_text(text, encoding="utf-8")
        tried = commands.run(["env", f"--chdir={scratch}", *_command(Path(scratch)), "-t", "-q"])
    if not tried.ok:
        cause = f"nginx refuses the door's configuration:\n{last_lines(tried.output, LINES_SHOWN)}"
        raise Failure(cause, "Correct the `door` block.")


def become(folder: Folder) -> int:
    if not (folder.path / CONFIG).exists() or not is_installed():
        print("The door has nothing to run yet: provision the host.", file=sys.stderr)
        return CANNOT_RUN
    os.chdir(folder.path)
    for left_by_a_kill in (CONTROL_SOCKET, IDLE_SOCKET, PID_FILE):
        Path(left_by_a_kill).unlink(missing_ok=True)
    Path(PID_FILE).symlink_to(os.devnull)  # so that it starts on a full disk
    command = _command(folder.path)
    return os.execvpe(command[0], command, {})


def greeting(folder: Folder, timeout: float) -> Greeting | None:
    answer = _ask(folder, "/greeting", timeout)
    return codec.decode(Greeting, json.loads(answer)) if answer else None


def reaches_the_keeper(folder: Folder, timeout: float) -> bool:
    return _ask(folder, "/keeper", timeout) is not None


def _ask(folder: Folder, path: str, timeout: float) -> bytes | None:
    with suppress(OSError, HTTPException), socket.socket(socket.AF_UNIX) as link:
        link.settimeout(timeout)
        # By way of a descriptor, since a socket's path may have only 108 bytes.
        descriptor = os.open(folder.path, os.O_PATH)
        try:
            link.connect(f"/proc/self/fd/{descriptor}/{CONTROL_SOCKET}")
        finally:
            os.close(descriptor)
        link.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        with HTTPResponse(link) as response:
            response.begin()
            return response.read() if response.status == HTTPStatus.OK else None
    return None


def _command(prefix: Path) -> list[str]:
    program = shutil.which("nginx", path=PROGRAM_FOLDERS) or "nginx"
    command = [program, "-p", f"{prefix}/", "-c", CONFIG, "-e", "stderr"]
    if os.geteuid() == 0:  # in user scope; it would turn into `nobody`, who cannot read its files
        command += ["-g", "user root;"]
    return command


def _modules() -> list[Path]:
    paths = [Path(folder, "ngx_http_js_module.so") for folder in MODULE_FOLDERS]
    return [path for path in paths if path.exists()]
