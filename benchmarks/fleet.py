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

FAR, ROUND_TRIP, ROUNDS, DAYS = 20, 0.1, 7, 3653
COMMANDS = {
    "status, one far host": "status --host far0",
    f"status, {FAR} far hosts": "status --group far",
    "doctor, a far host": "doctor --host far0",
    "status, a near host": "status --host new",
    "status, a near host with ten years of history": "status --host old",
    "report, that host": "report --host old",
    "--help": "--help",
}


def provisioned(stack: ExitStack, folder: Path) -> Controller:
    upstream, relay_to, guests = Upstream(folder / "upstream"), stack.enter_context(delaying(ROUND_TRIP)), {}
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    for name in ("new", "old", *(f"far{number}" for number in range(FAR))):
        guest = Guest(ssh_keys=[(folder / "key.pub").read_text()], binds={upstream.path: "/srv/engine"})
        guests[name], is_far = stack.enter_context(guest), name.startswith("far")
        tiny_gguf(guest.root / "srv/model.gguf")
        address = f"127.0.0.1:{relay_to(guest.address, 22)}" if is_far else guest.address
        (controller := Controller(folder, name)).write(
            ssh={"address": f"llama@{address}", "key": folder / "key"},
            groups=["far"] * is_far,
            engine={"source": "/srv/engine"},
            servers={"chat": {"model": "/srv/model.gguf"}},
        )
    controller.patience = 1800
    controller.run("provision", "--host", ",".join(guests), host=False)
    write_history(guests["old"].root / "var/lib/llamawright/old/history.jsonl", DAYS)
    return controller


def measure(controller: Controller) -> None:
    samples = {title: [] for title in COMMANDS}
    for _ in range(ROUNDS):
        for title, command in COMMANDS.items():
            samples[title].append(seconds_for(partial(controller.run, *command.split(), host=False)))
    one = statistics.median(samples["status, one far host"])
    for title, times in samples.items():
        median = statistics.median(times)
        print(f"{title}: median {median:.2f} s ({median / one:.2f} of the first), longest {max(times):.2f} s")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        measure(provisioned(stack, Path(folder)))


if __name__ == "__main__":
    main()
