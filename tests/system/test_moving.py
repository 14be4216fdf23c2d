"""Ollama as its installer sets it up: a unit, whose account's home holds the store."""

import pytest
import yaml

from tests.lab.controller import eventually, is_healthy
from tests.lab.door import ask
from tests.lab.ollama_store import SERVE, Store, is_the_look_alike

pytestmark = pytest.mark.system

UNIT = """\
[Service]
ExecStart=/opt/ollama serve
WorkingDirectory=/opt
User=ollama
Restart=always
Environment="OLLAMA_HOST=0.0.0.0:4000" "OLLAMA_KEEP_ALIVE=-1"
[Install]
WantedBy=multi-user.target
"""
INSTALL = """
useradd --system --user-group --home-dir /usr/share/ollama ollama
chown -R ollama: /usr/share/ollama; chmod -R go= /usr/share/ollama; cp /usr/bin/python3 /opt/ollama
cat > /etc/systemd/system/ollama.service; systemctl enable --now ollama
"""


def test_the_services_models_and_port_are_taken_over_and_it_is_given_back(box):
    store = Store(box.guest.root / "usr/share/ollama/.ollama/models")
    store.add("small:1b", model=store.weights("small", chat_template="{{ messages }}"))
    (box.guest.root / "opt/serve").write_text(SERVE)
    box.guest.run(INSTALL, input=UNIT)
    url = f"http://{box.guest.address}:4000"
    eventually(lambda: is_healthy(url, "/api/version"))

    login = box.settings["ssh"]["address"]
    written = yaml.safe_load(box.run("import-command", "--ollama", "--ssh", login, "--json", host=False).json["text"])
    box.settings["servers"] = {}
    box.write(door=written["door"], servers=written["servers"])
    assert "take over from ollama.service" in box.run("provision", "--yes").err
    box.guest.run("rm -r /usr/share/ollama/.ollama")
    box.guest.reboot()
    eventually(lambda: is_healthy(url, "/v1/models"))
    assert ask(url, "small:1b").ok  # with no key, as Ollama's clients ask
    assert box.guest.run("systemctl show ollama -P UnitFileState").stdout.strip() == "disabled"

    box.run("destroy", "--yes")
    assert is_the_look_alike(url) and box.guest.run("systemctl is-enabled ollama").stdout.strip() == "enabled"
