"""How long the commands that only look take: over 20 guests, and with ten years of history. Needs root."""

import statistics
import subprocess
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.common import seconds_for
from tests.lab.controller import Controller
from tests.lab.delay import delaying
from tests.lab.guest import Guest
from tests.lab.past import write_history
from tests.lab.upstream import Upstream, tiny_gguf

FAR_HOSTS = 20
ROUND_TRIP = 0.1  # seconds, to a far host
ROUNDS = 7
TEN_YEARS = 3653  # days
BASELINE = "status, one far host"
COMMANDS = {
    BASELINE: "status --host far0",
    f"status, {FAR_HOSTS} far hosts": "status --group far",
    "doctor, a far host": "doctor --host far0",
    "status, a near host": "status --host new",
    "status, a near host with ten years of history": "status --host old",
    "report, that host": "report --host old",
    "--help": "--help",
}


def provisioned(stack: ExitStack, folder: Path) -> Controller:
    """Boot and provision every guest, and return a controller that knows them all."""
    upstream = Upstream(folder / "upstream")
    relay_to = stack.enter_context(delaying(ROUND_TRIP))
    key = folder / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    public_key = (folder / "key.pub").read_text()
    far_names = [f"far{number}" for number in range(FAR_HOSTS)]
    guests = {}
    for name in ("new", "old", *far_names):
        guest = Guest(ssh_keys=[public_key], binds={upstream.path: "/srv/engine"})
        guests[name] = stack.enter_context(guest)
        tiny_gguf(guest.root / "srv/model.gguf")
        is_far = name in far_names
        address = f"127.0.0.1:{relay_to(guest.address, 22)}" if is_far else guest.address
        controller = Controller(folder, name)
        controller.write(
            ssh={"address": f"llama@{address}", "key": key},
            groups=["far"] if is_far else [],
            engine={"source": "/srv/engine"},
            servers={"chat": {"model": "/srv/model.gguf"}},
        )
    controller.patience = 1800
    controller.run("provision", "--host", ",".join(guests), host=False)
    write_history(guests["old"].root / "var/lib/llamawright/old/history.jsonl", TEN_YEARS)
    return controller


def measure(controller: Controller) -> None:
    samples = {title: [] for title in COMMANDS}
    for _ in range(ROUNDS):
        for title, command in COMMANDS.items():
            run = partial(controller.run, *command.split(), host=False)
            samples[title].append(seconds_for(run))
    baseline = statistics.median(samples[BASELINE])
    for title, times in samples.items():
        median = statistics.median(times)
        print(f"{title}: median {median:.2f} s ({median / baseline:.2f} of the first), longest {max(times):.2f} s")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        measure(provisioned(stack, Path(folder)))


if __name__ == "__main__":
    main()
