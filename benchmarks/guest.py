"""Times on real llama.cpp under real systemd, from a cold build onwards. Needs root."""

import argparse
import re
import shlex
import statistics
import tempfile
from pathlib import Path

from benchmarks.common import longest_gap, seconds_for
from tests.lab.controller import Poller
from tests.lab.engines import COMPILE_PATIENCE, repository
from tests.lab.ironkeep import lab_ironkeep

CHECK = "systemctl start llamawright-ironkeep-rebuild.service"
LOAD = """
import subprocess, sys, time, urllib.request
began = time.monotonic()
server = subprocess.Popen([*sys.argv[1:], "--port", "9000"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
while server.poll() is None:
    try:
        urllib.request.urlopen("http://127.0.0.1:9000/health")
        print(time.monotonic() - began)
        server.kill()
        break
    except OSError:
        time.sleep(0.01)
"""


def report(title: str, samples: list[float]) -> None:
    print(f"{title}: median {statistics.median(samples):.2f} s, longest {max(samples):.2f} s", flush=True)


def provision_cold(lab, folder: Path) -> float:
    """Provision with no help from any compiler cache, and return the seconds spent compiling."""
    (folder / "playbooks").mkdir()
    (folder / "playbooks/boot.yaml").write_text("steps: [vm, guest]")
    lab.controller.run("provision", "--playbook", "boot")
    lab.guest.run("echo 'recache = true' >> /etc/ccache.conf")
    progress = lab.controller.run("provision").err
    lab.guest.run(": > /etc/ccache.conf")  # from here on, only the host's own cache
    return float(re.search(r"built .*? in (\d+) s", progress)[1])


def measure_at_rest(controller, guest) -> None:
    report("second provision", [seconds_for(lambda: controller.run("provision")) for _ in range(5)])
    report("check with nothing due", [seconds_for(lambda: guest.run(CHECK)) for _ in range(10)])
    load = shlex.join(["python3", "-c", LOAD, *controller.server()["argv"]])
    report("model load, by hand", [float(guest.run(load).stdout) for _ in range(5)])


def measure_kernel_changes(controller, guest, cold_seconds: float) -> None:
    gaps = []
    outcomes = []
    for kernel in range(3):
        guest.run(f"echo 9.{kernel} > /run/{kernel}; mount --bind /run/{kernel} /proc/sys/kernel/osrelease")
        with Poller(controller.server()["url"], every=0.05, completions=False) as client:
            guest.run(f"{CHECK}; sleep 1")
        gaps.append(longest_gap(client.answered))
        last_run = controller.history()[-1]
        outcomes.append(last_run["outcomes"][0])
    print("after a kernel change:", [outcome["verdict"] for outcome in outcomes])
    report("downtime, as a client saw it", gaps)
    report("downtime, as reported", [outcome["downtime"] for outcome in outcomes])
    report("gate", [outcome["gate_seconds"] for outcome in outcomes])
    warm_seconds = max(outcome["compile_seconds"] for outcome in outcomes)
    share = warm_seconds / cold_seconds
    print(f"compiling: cold {cold_seconds:.0f} s, after a kernel change at most {warm_seconds:.1f} s ({share:.1%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    model = parser.parse_args().model
    with (
        tempfile.TemporaryDirectory() as folder,
        lab_ironkeep(Path(folder), "llama.cpp", repository("llama.cpp"), model) as lab,
    ):
        lab.controller.patience = COMPILE_PATIENCE
        cold_seconds = provision_cold(lab, Path(folder))
        measure_at_rest(lab.controller, lab.guest)
        measure_kernel_changes(lab.controller, lab.guest, cold_seconds)


if __name__ == "__main__":
    main()
