"""The status page, as Chromium shows it."""

import re
import subprocess
from html import unescape

import pytest

from tests.lab.door import server_block

pytestmark = pytest.mark.slow

HOSTILE = "<img/src=x/onerror=alert(1)>"
# With nowhere to resolve a name, the browser can reach nothing but the door.
CHROMIUM = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
CHROMIUM += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


def shown(url, folder):
    """Return the page as the browser has built it."""
    command = [*CHROMIUM, f"--user-data-dir={folder}", "--dump-dom", url]
    return subprocess.run(command, capture_output=True, text=True, timeout=180, check=True).stdout


def rows(page, table):
    body = re.search(rf'<table id="{table}">.*?<tbody>(.*?)</tbody>', page, re.DOTALL)[1]
    return [list(map(unescape, re.findall(r"<td>(.*?)</td>", row))) for row in re.findall(r"<tr.*?</tr>", body)]


def test_it_shows_what_is_loaded_the_speeds_and_the_last_runs_to_whoever_has_the_key(local, url, tmp_path):
    remotes = {"big": {"url": "http://127.0.0.1:1", "fallback": "chat"}}
    local.write(door={"api_key": True, "max_loaded": 1, "remotes": remotes})
    local.write(servers={"coder": server_block(local.model, aliases=[HOSTILE])})
    local.run("provision")
    key = local.run("connect", "--json").json["api_key"]

    assert "coder" not in shown(url.replace("//", "//me:wrong@"), tmp_path / "stranger")
    page = shown(url.replace("//", f"//me:{key}@"), tmp_path / "owner")
    models = rows(page, "models")
    assert [row[:2] for row in models] == [
        ["chat", "unloaded"],
        [f"coder, {HOSTILE}", "loaded"],
        ["big", "not yet asked"],
    ]
    speeds = local.server("coder")["speeds"]
    assert models[1][3] == f"{speeds['prompt']:.1f} / {speeds['generation']:.1f}"
    assert [row[1:4] for row in rows(page, "runs")] == [["promoted", "provision", name] for name in ("chat", "coder")]
    assert "<img" not in page and key not in page
    assert local.server("chat")["unloaded"]
