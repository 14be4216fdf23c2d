"""Times on real llama.cpp under real systemd, from a cold build onwards. Needs root."""

import argparse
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    model = parser.parse_args().model
    with (
        tempfile.TemporaryDirectory() as folder,
        lab_ironkeep(Path(folder), "llama.cpp", repository("llama.cpp"), model) as lab,
    ):
        controller = lab.controller
        controller.patience = COMPILE_PATIENCE
        (Path(folder) / "playbooks").mkdir()
        (Path(folder) / "playbooks/boot.yaml").write_text("steps: [vm, guest]")
        controller.run("provision", "--playbook", "boot")
        guest = lab.guest
        guest.run("echo 'recache = true' >> /etc/ccache.conf")
        cold = float(controller.run("provision").err.partition("built ")[2].partition(" in ")[2].split()[0])
        guest.run(": > /etc/ccache.conf")  # from here on, only the host's own cache

        report("second provision", [seconds_for(lambda: controller.run("provision")) for _ in range(5)])
        report("check with nothing due", [seconds_for(lambda: guest.run(CHECK)) for _ in range(10)])
        load = shlex.join(["python3", "-c", LOAD, *controller.server()["argv"]])
        report("model load, by hand", [float(guest.run(load).stdout) for _ in range(5)])

        gaps, outcomes = [], []
        for kernel in range(3):
            guest.run(f"echo 9.{kernel} > /run/{kernel}; mount --bind /run/{kernel} /proc/sys/kernel/osrelease")
            with Poller(controller.server()["url"], every=0.05, completions=False) as client:
                guest.run(f"{CHECK}; sleep 1")
            gaps.append(longest_gap(client.answered))
            outcomes.append(controller.history()[-1]["outcomes"][0])
        print("after a kernel change:", [each["verdict"] for each in outcomes])
        report("downtime, as a client saw it", gaps)
        report("downtime, as reported", [each["downtime"] for each in outcomes])
        report("gate", [each["gate_seconds"] for each in outcomes])
        warm = max(each["compile_seconds"] for each in outcomes)
        print(f"compiling: cold {cold:.0f} s, after a kernel change at most {warm:.1f} s ({warm / cold:.1%})")


if __name__ == "__main__":
    main()
