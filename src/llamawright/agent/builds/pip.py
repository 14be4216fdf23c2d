"""A private pip, and finding a source archive through the index that it is configured with."""

import base64
import html
import os
import re
import sys
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from ..errors import Failure
from ..progress import Reporter
from ..system import commands
from ..system.download import Remote, open_url, shown
from ..system.files import remove

REQUIREMENT = re.compile(r"(?:pip:)?([A-Za-z0-9][\w.-]*)==([\w.!+-]+)")


def python_with_pip(work: Path, reporter: Reporter) -> Path:
    folder = work / "venv"
    python = folder / "bin/python"
    if not commands.run([python, "-m", "pip", "--version"]).ok:
        reporter.progress("making a private Python environment")
        remove(folder)
        commands.run([sys.executable, "-m", "venv", folder], timeout=600).check("Cannot make a Python environment")
    return python


def find_sdist(requirement: str, sha256: str, work: Path, reporter: Reporter) -> Remote:
    """`pip download` is not used, because it would run the package's build code to read its metadata."""
    match = REQUIREMENT.fullmatch(requirement)
    assert match
    project = _normalised(match[1])
    index = urlsplit(os.environ.get("PIP_INDEX_URL") or _configured_index(python_with_pip(work, reporter)))
    credentials, _, address = index.netloc.rpartition("@")
    authorization = f"Basic {base64.b64encode(unquote(credentials).encode()).decode()}" if credentials else None
    page = f"{index.scheme}://{address}{index.path.rstrip('/')}/{project}/"
    with open_url(page, authorization, {"Accept": "text/html"}) as response:
        links = re.findall(r"""href=["']([^"']+)""", response.read().decode(errors="replace"))
    for link in links:
        url = urldefrag(urljoin(response.url, html.unescape(link))).url
        name = unquote(urlsplit(url).path.rpartition("/")[2])
        if _normalised(name) == _normalised(f"{project}-{match[2]}.tar.gz"):
            same_host = urlsplit(url).netloc == address
            return Remote(url, name, sha256=sha256, authorization=authorization if same_host else None)
    raise Failure(f"{shown(page)} lists no source archive of {requirement}.", "Correct `engine.source`.")


def _configured_index(python: Path) -> str:
    for key in ("download.index-url", "global.index-url"):
        if chosen := re.search(rf"^{key}='(.+)'", commands.output_of([python, "-m", "pip", "config", "list"]), re.M):
            return chosen[1]
    usage = commands.run([python, "-m", "pip", "download", "--help"], env={**os.environ, "COLUMNS": "9999"})
    default = re.search(r"--index-url.*?\(default:? (\S+?)\)", usage.output, re.DOTALL)
    if not default:
        raise Failure("Cannot tell which package index pip uses.", "Set PIP_INDEX_URL on the host.")
    return default[1]


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
