"""Keys, TLS, bad settings, and the sample of real requests."""

import json
import shutil
import socket

import pytest
import requests

from llamawright.agent.tuning.levers import LEVER_NAMES
from tests.lab.certificates import self_signed
from tests.lab.controller import eventually
from tests.lab.door import ask
from tests.lab.files import contents_under
from tests.lab.owner import alerts_in

pytestmark = pytest.mark.slow


def key_of(host):
    return host.run("connect", "--json").json["api_key"]


def works(url, **options):
    try:
        return ask(url, **options).ok
    except requests.ConnectionError:
        return False


def test_a_rotated_key_overlaps_and_a_lost_one_comes_back(local, url):
    local.write(door={"api_key": True})
    local.run("provision")
    first = key_of(local)
    local.run("rotate-key")
    second = key_of(local)
    assert local.run("provision", "--json").json["changed"] is False
    assert first != second and [ask(url, key=key).status_code for key in (first, second, None)] == [200, 200, 401]

    local.run("rotate-key", "--overlap", "2s")
    third = key_of(local)
    eventually(lambda: not works(url, key=first) and not works(url, key=second))
    local.run("rotate-key", "--overlap", "0")
    fourth = key_of(local)
    assert [ask(url, key=key).status_code for key in (third, fourth)] == [401, 200]

    for file in local.root.glob("private/door.*json"):
        file.write_text("{")
    assert [ask(url, key=key).status_code for key in (None, fourth)] == [401, 200]
    local.run("provision")
    assert key_of(local) == fourth


def test_tls_takes_up_a_renewed_certificate_and_keeps_the_old_over_a_bad_one(local, url, tmp_path):
    old, new = self_signed(tmp_path, "old"), self_signed(tmp_path, "new")
    live = tmp_path / "live.crt", tmp_path / "live.key"
    for source, target in zip(old, live, strict=True):
        shutil.copy(source, target)
    local.write(door={"hostname": "localhost", "tls": {"certificate": live[0], "key": live[1]}}, watch={"interval": 1})
    secure = local.run("provision", "--json").json["door"]["url"]
    assert secure.startswith("https://localhost:") and works(secure, verify=old[0]) and ask(local.url).ok
    assert not works(url)
    assert local.run("chat", "--message", "The capital of France?").out == "Paris\n"

    shutil.copy(new[0], live[0])  # and not yet its key
    eventually(lambda: ("door", "failed") in alerts_in(local.history()))
    assert "are not a certificate and its key" in local.run("provision", expect=2).err
    assert works(secure, verify=old[0])
    shutil.copy(new[1], live[1])
    eventually(lambda: works(secure, verify=new[0]) and not local.status()["alerts"])


def test_settings_that_cannot_work_leave_the_door_as_it_was(local, url):
    local.run("provision")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        local.write(door={"port": taken.getsockname()[1]})
        assert "Address already in use" in local.run("provision", expect=1).err
        (local.folder / "playbooks").mkdir()
        (local.folder / "playbooks/unchecked.yaml").write_text("steps: [serve]")
        assert "Address already in use" in local.run("provision", "--playbook", "unchecked", expect=1).err
    assert ask(url).ok and local.status()["door"]["url"] == url

    authorities = local.folder / "authorities.pem"
    authorities.write_text("no certificate")
    local.environment["SSL_CERT_FILE"] = str(authorities)
    local.write(door={"port": int(url.rpartition(":")[2]), "remotes": {"far": "https://localhost:1"}})
    assert "keeps its old settings" in local.run("provision", expect=1).err
    assert ask(url).ok and ask(url, "far").status_code == 404


def test_real_requests_are_kept_only_while_asked_for_and_the_host_tunes_itself_on_them(local, url):
    def chat(count, text="My private question"):
        for number in range(count):
            assert ask(url, body={"messages": [{"role": "user", "content": f"{text} {number}"}]}).ok

    def files_with_them():
        files = contents_under(local.root, but_for=["work"])
        return [path for path in files if b"My private" in files[path]]

    local.run("provision")
    chat(3)
    assert files_with_them() == []

    skip = [name for name in LEVER_NAMES if name != "threads"]
    workload = {"requests": "door", "idle_for": 0, "skip": skip}
    local.write(servers={"chat": {"workload": workload}}, watch={"interval": 1}, gate={"probation": 0})
    local.run("provision")
    assert "enough different requests" in local.server()["search_waits"]
    chat(300)
    samples = list(local.root.glob("run/door/own/samples/*"))
    assert 24 < len(samples) <= 128 and {path.stat().st_mode & 0o777 for path in files_with_them()} == {0o600}
    searched = eventually(lambda: local.state()["servers"]["chat"]["searched"])
    assert "the door's requests" in json.dumps(searched)
    assert "never leave the host" in local.run("tune", expect=2).err

    local.write(servers={"chat": {"workload": None}})
    local.run("provision")
    assert files_with_them() == []
