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

HOSTS, ROUND_TRIP, ROUNDS, DAYS = 20, 0.1, 7, 3653


def provisioned(stack: ExitStack, folder: Path) -> tuple[Controller, list[Guest]]:
    upstream, relay_to, guests = Upstream(folder / "upstream"), stack.enter_context(delaying(ROUND_TRIP)), []
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    for number in range(HOSTS):
        guest = stack.enter_context(Guest("llama", [(folder / "key.pub").read_text()], None, {upstream.path: "/srv/e"}))
        tiny_gguf(guest.root / "srv/model.gguf")
        guests.append(guest)
        (controller := Controller(folder, f"host{number}")).write(
            ssh={"address": f"llama@127.0.0.1:{relay_to(guest.address, 22)}", "key": folder / "key"},
            engine={"source": "/srv/e"},
            servers={"chat": {"model": "/srv/model.gguf"}},
        )
    controller.patience = 1800
    controller.run("provision", "--host", ",".join(f"host{number}" for number in range(HOSTS)), host=False)
    for guest in guests:  # or the check that follows a boot could fall into a sample
        guest.run("systemctl start 'llamawright-*-rebuild.service' --all")
    return controller, guests


def measure(controller: Controller, guests: list[Guest]) -> None:
    write_history(guests[1].root / "var/lib/llamawright/host1/history.jsonl", DAYS)
    commands = {
        "status, one host": "status --host host0",
        f"status, {HOSTS} hosts": "status",
        "status, ten years of history": "status --host host1",
        "report, ten years of history": "report --host host1",
        "doctor": "doctor --host host0",
        "--help": "--help",
    }
    samples = {title: [] for title in commands}
    for _ in range(ROUNDS):
        for title, command in commands.items():
            samples[title].append(seconds_for(partial(controller.run, *command.split(), host=False)))
    one = statistics.median(samples["status, one host"])
    for title, times in samples.items():
        median = statistics.median(times)
        print(
            f"{title}: median {median:.2f} s ({median / one:.2f} of the first), longest {max(times):.2f} s", flush=True
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        measure(*provisioned(stack, Path(folder)))


if __name__ == "__main__":
    main()
