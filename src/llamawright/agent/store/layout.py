"""Where everything lives on the host."""

import os
from dataclasses import dataclass
from pathlib import Path

from ..spec import Scope, Spec

SYSTEM_FOLDER = Path("/var/lib/llamawright")


def user_data_folder() -> Path:
    data = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share"
    return Path(data) / "llamawright"


def host_path(text: str, home: str) -> Path:
    """Expand a path. `~` is the login's home, even when the agent runs as root."""
    if text == "~" or text.startswith("~/"):
        return Path(home + text[1:])
    return Path(text).expanduser()


def root_for(spec: Spec, scope: Scope, home: str) -> Path:
    if spec.root:
        return host_path(spec.root, home)
    if scope == "system":
        return SYSTEM_FOLDER / spec.name
    return user_data_folder() / "hosts" / spec.name


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def agent(self) -> Path:
        return self.root / "agent.pyz"

    @property
    def state(self) -> Path:
        return self.root / "state.json"

    @property
    def history(self) -> Path:
        return self.root / "history.jsonl"

    @property
    def metrics(self) -> Path:
        return self.root / "metrics.prom"

    @property
    def checked(self) -> Path:
        """Touched by each check, so that silence can be told from nothing being due."""
        return self.run / "checked"

    @property
    def private(self) -> Path:
        """Closed to everyone but the agent: the stored settings, jobs and the lock."""
        return self.root / "private"

    @property
    def setup(self) -> Path:
        return self.private / "setup.json"

    @property
    def notifiers(self) -> Path:
        return self.private / "notifiers.json"

    @property
    def program(self) -> Path:
        """How the owner starts llamawright, if not by that name."""
        return self.private / "program"

    @property
    def door(self) -> Path:
        return self.private / "door.json"

    @property
    def door_lock(self) -> Path:
        """Held while the door's files are written and loaded."""
        return self.private / "door.lock"

    @property
    def door_folder(self) -> Path:
        return self.run / "door"

    @property
    def prompts(self) -> Path:
        """The prompts that the door has saved, and a folder for each engine to write them in."""
        return self.run / "prompts"

    @property
    def admission_lock(self) -> Path:
        """Held from deciding that a server fits until it has been started."""
        return self.private / "admission.lock"

    @property
    def samples(self) -> Path:
        """The door's requests that the host now tunes itself on."""
        return self.private / "samples.json"

    @property
    def predecessors(self) -> Path:
        return self.private / "predecessors.json"

    @property
    def workloads(self) -> Path:
        """The requests in the owner's workload files."""
        return self.private / "workloads.json"

    @property
    def jobs(self) -> Path:
        return self.private / "jobs"

    @property
    def lock(self) -> Path:
        return self.private / "lock"

    @property
    def watch_lock(self) -> Path:
        """Held by the watch for as long as it runs."""
        return self.private / "watch.lock"

    @property
    def transition_lock(self) -> Path:
        """Held for the moment of a start or a stop, since the watch acts beside any job."""
        return self.private / "transition.lock"

    @property
    def quiet_lock(self) -> Path:
        """Held by whoever must not mistake the watch's requests for clients'."""
        return self.private / "quiet.lock"

    @property
    def watch_record(self) -> Path:
        return self.run / "watch.json"

    @property
    def keys(self) -> Path:
        return self.root / "keys"

    @property
    def corpora(self) -> Path:
        """What suffix speculation knows from the start: a server's own answers to its workload."""
        return self.root / "corpora"

    @property
    def builds(self) -> Path:
        return self.root / "builds"

    @property
    def models(self) -> Path:
        return self.root / "models"

    @property
    def downloads(self) -> Path:
        return self.root / "downloads"

    @property
    def work(self) -> Path:
        """The only folder that the build account can write."""
        return self.root / "work"

    @property
    def run(self) -> Path:
        return self.root / "run"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def debug_log(self) -> Path:
        return self.log("agent")

    @property
    def driver_failure(self) -> Path:
        """Names the boot in which a driver that we installed first failed to load."""
        return self.run / "driver.failed"

    def model(self, identity: str) -> Path:
        return self.models / f"lw-{identity}"  # the prefix tells ours from the user's own

    def trial(self, service: str) -> Path:
        """Says what that service is to run, and exists until it has been stopped."""
        return self.run / f"{service}.json"

    def unloaded(self, service: str) -> Path:
        """Exists while the door has the server unloaded, through a reboot too."""
        return self.run / f"{service}.unloaded"

    def loading_lock(self, service: str) -> Path:
        """Held while a server loads, which is no time to unload it."""
        return self.private / f"{service}.loading.lock"

    def delay(self, work: str) -> Path:
        """Exists while that work is due, and is being put off."""
        return self.run / f"{work}.delay"

    def log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def folders(self) -> dict[Path, int]:
        """Every folder of ours, with its mode."""
        readable = (self.keys, self.builds, self.models, self.downloads, self.work, self.run)
        closed = (self.private, self.jobs, self.logs)
        return dict.fromkeys(closed, 0o700) | dict.fromkeys((*readable, self.corpora), 0o755)
