"""A host file for a guest that is reached over SSH, with the stand-in engine."""

import json
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.lab.controller import Controller, eventually
from tests.lab.guest import Guest
from tests.lab.upstream import Upstream, tiny_gguf

ROOT = "/var/lib/llamawright/box"
REBUILD = "llamawright-box-rebuild.service"
SERVER = "llamawright-box-server-chat.service"


class SshHost(Controller):
    guest: Guest
    upstream: Upstream

    @property
    def url(self) -> str:
        return f"http://{self.guest.address}:8888"

    def start(self, *words, real=False, **options) -> subprocess.Popen:
        """What befalls a job here befalls it in the guest, so the controller needs no signals."""
        return super().start(*words, real=real, **options)

    def state(self) -> dict:
        """Read from the guest's disk, with no controller."""
        return json.loads(self.guest.read(f"{ROOT}/state.json"))

    def edit_state(self, change) -> None:
        change(state := self.state())
        whole = f"cd {ROOT}; cp -p state.json edited; cat > edited; mv edited state.json"  # the watch is reading
        self.guest.run(whole, input=json.dumps(state))

    def runs(self) -> list[dict]:
        """The history, less the watch's alerts."""
        return [run for run in self.runs_and_alerts() if run["action"] != "watch"]

    def runs_and_alerts(self) -> list[dict]:
        return [json.loads(line) for line in self.guest.read(f"{ROOT}/history.jsonl").split("\n")[:-1]]

    def settle(self) -> None:
        """Wait until no check or job is running."""
        busy = "systemctl list-units --no-legend --state=activating,deactivating,running '*-rebuild.*' '*-job-*'"
        eventually(lambda: ".service" not in self.guest.run(busy).stdout)


@contextmanager
def ssh_host(folder: Path, sudo: bool = True, binds: dict | None = None):
    host = SshHost(folder)
    host.upstream = Upstream(folder / "upstream")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    public = (folder / "key.pub").read_text().strip()
    with Guest(ssh_keys=[public], binds={host.upstream.path: "/srv/engine", **(binds or {})}, sudo=sudo) as host.guest:
        tiny_gguf(host.guest.root / "srv/model.gguf")
        host.environment["HOME"] = str(folder)
        (folder / ".ssh").mkdir()
        (folder / ".ssh/id_ed25519").symlink_to(folder / "key")  # for a command that has no host file
        host.write(
            ssh={"address": f"llama@{host.guest.address}", "key": folder / "key"},
            engine={"source": "/srv/engine"},
            servers={"chat": {"model": "/srv/model.gguf", "listen": "0.0.0.0", "port": 8888, "api_key": False}},
        )
        yield host
