"""A private pip, and finding a source archive through the index that it is configured with."""

import base64
import html
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from ..errors import Failure
from ..progress import Reporter
from ..system import commands
from ..system.download import Remote, open_url, shown
from ..system.files import remove

REQUIREMENT = re.compile(r"(?:pip:)?([A-Za-z0-9][\w.-]*)==([\w.!+-]+)")


def python_with_pip(work: Path, reporter: Reporter) -> Path:
    """Return the private environment's Python, making the environment if its pip does not run."""
    folder = work / "venv"
    python = folder / "bin/python"
    if not commands.run([python, "-m", "pip", "--version"]).ok:
        reporter.progress("making a private Python environment")
        remove(folder)
        made = commands.run([sys.executable, "-m", "venv", folder], timeout=600)
        made.check("Cannot make a Python environment")
    return python


def find_sdist(requirement: str, sha256: str, work: Path, reporter: Reporter) -> Remote:
    """Find the requirement's source archive on the package index.

    `pip download` is not used, because it would run the package's build code to read its metadata.
    """
    match = REQUIREMENT.fullmatch(requirement)
    assert match
    project = _normalised(match[1])
    wanted = _normalised(f"{project}-{match[2]}.tar.gz")
    index = urlsplit(_index_url(work, reporter))
    credentials, _, address = index.netloc.rpartition("@")
    authorization = _basic_authorization(credentials) if credentials else None
    page = f"{index.scheme}://{address}{index.path.rstrip('/')}/{project}/"
    for url in _links_on(page, authorization):
        parts = urlsplit(url)
        name = unquote(parts.path.rpartition("/")[2])
        if _normalised(name) == wanted:
            same_host = parts.netloc == address
            return Remote(
                url, name, sha256=sha256, authorization=authorization if same_host else None
            )
    raise Failure(
        f"{shown(page)} lists no source archive of {requirement}.", "Correct `engine.source`."
    )


def _basic_authorization(credentials: str) -> str:
    encoded = base64.b64encode(unquote(credentials).encode())
    return f"Basic {encoded.decode()}"


def _links_on(page: str, authorization: str | None) -> Iterator[str]:
    """Yield the page's links as absolute URLs, without their fragments."""
    with open_url(page, authorization, {"Accept": "text/html"}) as response:
        text = response.read().decode(errors="replace")
    for link in re.findall(r"""href=["']([^"']+)""", text):
        absolute = urljoin(response.url, html.unescape(link))
        yield urldefrag(absolute).url


def _any_pip(work: Path, reporter: Reporter) -> list[str | Path]:
    """Prefer Python's own, or its wheel, since an environment takes seconds to make."""
    if find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    bundled = Path(sysconfig.get_path("stdlib"), "ensurepip/_bundled")
    for folder in filter(None, (sysconfig.get_config_var("WHEEL_PKG_DIR"), bundled)):
        if wheel := max(Path(folder).glob("pip-*.whl"), default=None):
            return [sys.executable, wheel / "pip"]
    return [python_with_pip(work, reporter), "-m", "pip"]


def _index_url(work: Path, reporter: Reporter) -> str:
    """Find the index that pip would use: from the environment, its settings or its default."""
    if url := os.environ.get("PIP_INDEX_URL"):
        return url
    pip = _any_pip(work, reporter)
    settings = commands.output_of([*pip, "config", "list"])
    for key in ("download.index-url", "global.index-url"):
        if chosen := re.search(rf"^{key}='(.+)'", settings, re.MULTILINE):
            return chosen[1]
    # Only its help text gives the default, which must not be wrapped.
    wide_terminal = {**os.environ, "COLUMNS": "9999"}
    usage = commands.run([*pip, "download", "--help"], env=wide_terminal)
    default = re.search(r"--index-url.*?\(default:? (\S+?)\)", usage.output, re.DOTALL)
    if not default:
        raise Failure("Cannot tell which package index pip uses.", "Set PIP_INDEX_URL on the host.")
    return default[1]


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
