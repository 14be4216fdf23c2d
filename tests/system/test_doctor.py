"""Each fault that `doctor` knows, planted in a guest."""

import shutil

import pytest

from tests.lab import cards
from tests.lab.controller import Controller, eventually
from tests.lab.pretending import driver, pretend
from tests.lab.ssh_host import ROOT, ssh_host

pytestmark = pytest.mark.system

NO_AVX = [f"-DGGML_{name}=OFF" for name in ("NATIVE", "AVX", "AVX2", "FMA", "F16C")]
HIDE_AVX = pretend("/proc/cpuinfo", r"s/ \(avx\w*\|amx\w*\|fma\|f16c\)//g; s/^flags.*/& hypervisor/")
ON_THE_PATH = "mount --bind {} /usr/local/bin"
FILES = (
    "find / /run /tmp /dev/shm -xdev -type f -newer /run/before ! -path '/var/log/*' ! -path '/run/*' ! -name '*.db*'"
)


@pytest.fixture(scope="module")
def stranger(tmp_path_factory):
    """A guest that we never provisioned, with servers that its owner built."""
    folder = tmp_path_factory.mktemp("doctor")
    with ssh_host(folder) as box:
        builds = {"good": [], "plain": NO_AVX, "amx": ["-DGGML_NATIVE=OFF", "-DGGML_CPU_ARM_ARCH=armv8+dotprod"]}
        for name, options in builds.items():
            (box.guest.root / "opt" / name).mkdir()
            shutil.copy(box.upstream.build_by_hand(folder / name, *options), box.guest.root / "opt" / name)
        cards.nvidia_smi(box.guest.root / "opt/idle")
        cards.program(box.guest.root / "opt/mismatch", "nvidia-smi", "echo Driver/library version mismatch; exit 18")
        box.guest.run("apt-get update; apt-get install -y libopenblas-dev")
        box.guest.run("mkdir /opt/old; cp /opt/good/* /opt/old; touch -d '-1 year' /opt/old/*")
        yield box


def start(box, build="good", flags="", before=""):
    server = f"{before} /opt/{build}/llama-server -m /srv/model.gguf --port 8888 {flags}"
    box.guest.run(f"systemd-run --unit=theirs --collect --uid=llama {server}")
    eventually(lambda: box.guest.run("curl -f 127.0.0.1:8888/health", check=False).returncode == 0)
    return box.guest.run("systemctl show --value -p MainPID theirs").stdout.strip()


def doctor(box: Controller, *words):
    found = box.run("doctor", *(words or ("--ssh", f"llama@{box.guest.address}")), "--json", host=False).json
    assert not found["unchecked"]
    return found["findings"]


@pytest.fixture
def clinic(stranger):
    yield stranger
    mounts = "/proc/cpuinfo /usr/local/bin /sys/module /proc/[0-9]*/status"
    stranger.guest.run(f"umount -q {mounts}; systemctl stop theirs", check=False)


@pytest.mark.parametrize(
    ("server", "plant", "fault", "evidence", "fix"),
    [
        ({}, HIDE_AVX, "hidden-cpu", "The guest sees", "--cpu host"),
        ({"build": "plain"}, "", "slow-build", "the CPU has SSE4.2 AVX", "Compile it on this machine"),
        ({"build": "amx"}, "", "foreign-build", "DOTPROD", "Compile it on this machine"),
        ({"flags": "-t 2", "before": "taskset -c 0"}, "", "threads", "allow 1", "--threads 1"),
        ({}, pretend("/proc/PID/status", "s/^VmSwap.*/VmSwap: 2097152 kB/"), "swapping", "2.0 GiB", "context"),
        ({"flags": "--load-mode mlock"}, "", "mlock", "0 MiB of", "LimitMEMLOCK=infinity"),
        ({}, ON_THE_PATH.format("/opt/idle"), "idle-gpu", "no memory", "-ngl 999"),
        ({}, f"{ON_THE_PATH.format('/opt/mismatch')}; {driver(580)}", "gpu-driver", "nvidia 580 is loaded", "Reboot"),
        ({"before": "env LD_PRELOAD=libopenblas.so.0"}, "", "blas", "libopenblas", "-DGGML_BLAS=OFF"),
        ({"build": "old"}, "", "stale-build", "days old", "Compile it on this machine"),
        ({"flags": "--host 0.0.0.0"}, "", "open-port", "answered a request that had no key", "--api-key-file"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 14 else "",
)
def test_each_fault_is_named_with_its_evidence_and_fix(clinic, server, plant, fault, evidence, fix):
    clinic.guest.run(plant.replace("PID", start(clinic, **server)))
    (finding,) = doctor(clinic)
    assert finding["id"] == fault and evidence in finding["evidence"] and fix in finding["fix"]


def test_a_binary_that_was_rebuilt_under_its_server(clinic):
    clinic.guest.run("cp /usr/bin/sleep /opt/llama-server; systemd-run --unit=theirs -p Type=exec /opt/llama-server 99")
    clinic.guest.run("cp --remove-destination /opt/good/llama-server /opt")
    assert [each["id"] for each in doctor(clinic)] == ["replaced"]
    clinic.guest.run("rm /opt/llama-server")


def test_the_worst_comes_first_and_nothing_is_left_behind_or_given_away(clinic):
    start(clinic, "old", "--load-mode mlock --host 0.0.0.0 --api-key hunter2 -t 999")
    clinic.guest.run("touch /run/before")
    here = set(clinic.folder.rglob("*"))
    assert [each["id"] for each in doctor(clinic)] == ["threads", "mlock", "stale-build"]
    said = clinic.run("doctor", "--ssh", f"llama@{clinic.guest.address}", host=False)
    assert said.out.index("HIGH") < said.out.index("LOW") and "hunter2" not in said.out + said.err
    assert clinic.guest.run(FILES).stdout == "" and set(clinic.folder.rglob("*")) == here


def test_a_host_of_ours_has_no_fault_until_its_timer_stops(box):
    box.write(servers={"chat": {"api_key": True}})
    box.run("provision")
    assert [each["id"] for each in doctor(box, "--host", "box")] == ["no-notifier"]
    box.write(notify={"type": "command", "command": ["true"]})
    box.run("provision")
    assert doctor(box, "--host", "box") == []
    box.guest.run("systemctl stop llamawright-box-check.timer")
    (finding,) = doctor(box, "--host", "box")
    box.guest.run(finding["fix"].partition("or: ")[2])
    assert finding["id"] == "timer" and doctor(box, "--host", "box") == []

    box.settle()
    box.guest.run(
        f"touch -d '-9 days' {ROOT}/{{run/checked,agent.pyz,state.json}}; {pretend('/proc/uptime', 's/^/9999/')}"
    )
    assert [each["evidence"] for each in doctor(box, "--host", "box")] == ["No check has run for 9 days."]
