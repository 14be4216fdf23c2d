"""The door under real systemd."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.lab.controller import eventually, is_healthy, run_printed_curl
from tests.lab.door import ANSWERED_BY, QUESTION, Clients, ask, magic_packet
from tests.lab.network import joined, packets_to
from tests.lab.released import as_released
from tests.lab.ssh_host import ROOT, ssh_host

pytestmark = pytest.mark.system

DOOR = {"listen": "0.0.0.0", "port": 8000}
MAC = "52:54:00:12:34:56"


def running(box):
    """List the servers that have a process."""
    units = box.guest.run("systemctl list-units --no-legend --plain --state=running '*-server-*'").stdout
    return [line.split()[0].removesuffix(".service").rpartition("-")[2] for line in units.splitlines()]


def test_it_is_private_and_sandboxed_survives_a_reboot_and_leaves_nothing(box):
    box.write(servers={"chat": {"idle_unload": 3600}})  # so that its door has no address at first
    box.run("provision")
    box.write(door=DOOR | {"port": 443, "max_loaded": 1}, servers={"coder": {"model": "/srv/model.gguf", "port": 8889}})
    provisioned = box.run("provision")
    assert "Paris" in run_printed_curl(provisioned.out)
    assert box.run("provision", "--json").json["changed"] is False

    guest = box.guest
    assert guest.run("ps -o user:20= -p $(pgrep -f 'door-.*[.]pyz')").stdout.split() == ["llamawright-door"]
    assert guest.run("dpkg-query -W '*nginx*' '*aiohttp*' '*njs*'", check=False).stdout == ""
    for account, file in (("llamawright-door", "keys/chat state.json"), ("llamawright", "run/door/routes.json")):
        assert guest.run(f"cd {ROOT}; runuser -u {account} -- cat {file}", check=False).stdout == ""

    url, key = f"http://{guest.address}:443", box.run("connect", "--json").json["api_key"]
    long = {"messages": [{"role": "system", "content": "Be brief. " * 1000}, *QUESTION]}
    assert ask(url, "coder", key, body=long).ok and running(box) == ["coder"]
    saved = eventually(lambda: guest.run(f"ls {ROOT}/run/prompts/kept/*/label.json", check=False).stdout)
    assert guest.run(f"runuser -u nobody -- cat $(dirname {saved.strip()})/slot", check=False).stdout == ""
    guest.reset()
    eventually(lambda: is_healthy(url))
    assert ask(url, "coder", key, body=long).json()["timings"]["prompt_n"] < 10 and running(box) == ["coder"]
    assert ask(box.url).ok and running(box) == ["chat"]
    box.run("unload")
    assert running(box) == []
    assert box.run("chat", "--message", "The capital of France?").out == "Paris\n" and running(box) == ["chat"]
    assert ":80 " not in guest.run("ss -ltn").stdout
    assert guest.run("systemctl list-units --failed --no-legend 'llamawright*'").stdout == ""

    assert box.run("usage", "--json").json["keys"]["default"]["requests"] >= 2
    guest.run("mkdir /srv/precious; touch /srv/precious/file")
    guest.run(f"cd {ROOT}/run/door/own; rm -r samples; ln -s /srv/precious samples")
    box.write(door={"wait": 600})
    box.run("provision")
    guest.run("test -e /srv/precious/file")
    guest.run("pkill -9 -u llamawright-door; pkill -9 -f 'launc[h] keeper'")
    eventually(lambda: is_healthy(url))
    assert ask(url, "coder", key).ok

    box.run("destroy", "--yes")
    left = "ls -d /var/lib/llamawright /etc/systemd/system/{,*/}llamawright*"
    left += "; pgrep -f 'door-.*[.]pyz'; id llamawright-door"
    assert guest.run(left, check=False).stdout == ""


def test_a_request_wakes_the_other_guest_and_is_answered_by_it_or_by_the_fallback(tmp_path):
    for name in ("small", "desktop"):
        (tmp_path / name).mkdir()
    with (
        ssh_host(tmp_path / "small") as small,
        ssh_host(tmp_path / "desktop") as desktop,
        joined(small.guest.network, desktop.guest.network) as lan,
        ThreadPoolExecutor() as pool,
    ):
        desktop.write(door=DOOR, servers={"chat": {"aliases": ["large"]}})
        desktop.run("provision")
        small.environment["DESKTOP_KEY"] = desktop.run("connect", "--json").json["api_key"]
        wake = {"mac": MAC, "broadcast": lan.broadcast}
        there = {"url": f"http://{lan.far_end}:8000/v1", "model": "large", "api_key": {"env": "DESKTOP_KEY"}}
        remotes = {"patient": there | {"wake": wake}, "quick": there | {"wake": wake, "fallback": "own"}}
        small.settings["servers"] = {"own": small.settings["servers"]["chat"]}
        small.write(door=DOOR | {"api_key": False, "remotes": remotes})
        small.run("provision")
        url = f"http://{small.guest.address}:8000"
        desktop.guest.stop()

        with packets_to(desktop.guest.network, port=9) as card:
            assert ask(url, "quick").headers[ANSWERED_BY] == "own"
            assert card.recv(200) == magic_packet(MAC)

            waiting = pool.submit(ask, url, "patient", timeout=300)
            assert card.recv(200) == magic_packet(MAC) and not waiting.done()
            desktop.guest.start()  # as its network card would
        assert waiting.result().ok and waiting.result().headers[ANSWERED_BY] == "chat"
        eventually(lambda: ask(url, "quick").headers[ANSWERED_BY] == "chat")


def test_a_host_with_the_released_door_moves_with_its_ports_and_keys(box, record_property):
    box.write(door=DOOR, servers={"chat": {"api_key": True}})
    with as_released(box, "e07c464"):
        box.run("provision")
        key = box.run("connect", "--json").json["api_key"]
    url, argv = f"http://{box.guest.address}:8000", box.server()["argv"]
    own_key = box.guest.run(f"cat {ROOT}/keys/chat").stdout.strip()
    assert box.guest.run("pgrep -c nginx").stdout.strip() != "0"

    with Clients([(url, "chat")], key) as clients:
        eventually(lambda: clients.answered)
        box.run("provision")
        lost, answered = len(clients.lost), len(clients.answered)
        eventually(lambda: len(clients.answered) > answered + 20)
    record_property("lost in the gap", lost)
    assert len(clients.lost) == lost and box.server()["argv"] == argv
    assert ask(box.url, key=own_key).ok and ask(url, key="wrong").status_code == 401
    assert box.guest.run("pgrep nginx", check=False).stdout == ""
    assert box.run("provision", "--json").json["changed"] is False and box.status()["state"] == "healthy"
