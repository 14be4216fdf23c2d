"""Who goes first on a busy machine, and what `doctor` says of a server that waits."""

import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from llamawright.agent.doctor import faults
from llamawright.agent.doctor.inspection import InspectedServer
from llamawright.agent.hardware.resources import Cores
from llamawright.agent.store import standing
from llamawright.agent.store.layout import Layout
from llamawright.agent.store.state import load_state
from llamawright.agent.system import load, priority
from llamawright.agent.system.processes import Process
from tests.lab.controller import CHECKOUT


@pytest.mark.parametrize("cores", [1, 2, 8, 16])
def test_a_server_outweighs_a_neighbour_on_each_of_its_cores(cores):
    assert 5 <= priority.weight_for(cores) / cores / 100 <= priority.LEAD
    assert 5 <= 1.25 ** -priority.nice_for(cores) / cores <= 1.25 * priority.LEAD


def test_the_largest_machine_gets_what_the_kernel_takes():
    assert (priority.weight_for(256), priority.nice_for(256)) == (10000, -20)


@pytest.mark.parametrize(
    ("cgroup", "files", "nice", "goes_first"),
    [
        ("0::/ours.service", {"ours.service/cpu.weight": 2000}, 0, True),
        ("0::/ours.service", {"ours.service/cpu.weight": 100}, -13, False),
        ("0::/user.slice/ours", {"user.slice/cpu.weight": 100, "user.slice/ours/cpu.weight": 2000}, 0, False),
        ("0::/ours.service", {}, -13, True),
        ("0::/", {}, 0, False),
        ("1:cpu:/\n0::/ours.service", {}, -13, True),
        ("4:cpu,cpuacct:/ours.service\n0::/", {"cpu,cpuacct/ours.service/cpu.shares": 20480}, 0, True),
        ("4:cpu,cpuacct:/docker/a\n0::/", {"cpu,cpuacct/docker/cpu.shares": 1024}, -13, False),
    ],
)
def test_only_the_outermost_weight_counts_against_everyone(tmp_path, cgroup, files, nice, goes_first):
    in_groups = {f"sys/fs/cgroup/{path}": weight for path, weight in files.items()}
    for path, text in {"proc/self/cgroup": cgroup, **in_groups}.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")
    assert priority.goes_first(nice, tmp_path) == goes_first


@pytest.mark.parametrize(
    ("stat", "found"),
    [
        ("cpu  1414857 262162 478488 435836 8743 0 8634 5632 0 0", []),
        ("cpu  800000 0 50000 90000000 0 0 0 150000 0 0", [("medium", "15%")]),
        ("cpu  500000 50000 50000 90000000 0 0 0 400000 0 0", [("high", "40%")]),
        ("cpu  1000 0 0 5000 0 0 0 1000 0 0", []),  # a slow boot
    ],
)
def test_stolen_time_is_judged_against_work_and_not_against_idleness(stat, found):
    findings = list(faults.stolen_time(*load.seconds_run_and_stolen(f"{stat}\ncpu0 1 2 3")))
    for finding, (severity, share) in zip(findings, found, strict=True):
        assert (finding.id, finding.severity) == ("stolen-time", severity) and share in finding.evidence


def test_a_process_that_shares_its_core_is_seen_to_wait(make_host, monkeypatch):
    pin = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])\n"
    work = "import time\nwhile time.process_time() < 0.2: pass\nprint(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", pin + "while True: pass"]) as neighbour:
        with subprocess.Popen([sys.executable, "-c", pin + work], **pipes) as worker:
            worker.stdout.readline()
            seconds = load.seconds_run_and_queued(worker.pid)
        neighbour.kill()
    server = InspectedServer(Process(0, 0, ("llama-server",)), None, None, None, seconds_run_and_queued=seconds)
    assert faults.of_server(server, make_host().facts) == []  # too short a time to judge by
    monkeypatch.setattr(faults, "ENOUGH_CPU_SECONDS", 0.1)
    assert [finding.id for finding in faults.of_server(server, make_host().facts)] == ["busy-machine"]


def test_a_server_of_ours_that_has_lost_cores_is_mended_by_provision(make_host):
    process = Process(0, 0, ("llama-server", "--threads", "2"))
    ours = InspectedServer(process, SimpleNamespace(), None, None, cores=Cores(1, 1, 1))
    by_hand = replace(ours, build=None)
    for server, fix in ((ours, "Run `llamawright provision`."), (by_hand, "Start it with --threads 1.")):
        (finding,) = faults._too_many_threads(server, make_host().facts)
        assert finding.fix.startswith(fix)


PLACES = [{0, 2}, {1, 3}]
BOUND = {"OMP_PLACES": "{0,2},{1,3}", "OMP_PROC_BIND": "close"}


@pytest.mark.parametrize(
    ("places", "arguments", "own", "chosen"),
    [
        (PLACES, "--threads 2", {}, BOUND | {"GOMP_SPINCOUNT": "10000"}),
        (PLACES, "--threads 2 -tb 4", {"OMP_WAIT_POLICY": "passive"}, BOUND),
        (PLACES, "--threads 2 -t 1", {}, {"GOMP_SPINCOUNT": "10000"}),
        (PLACES, "--threads 2 -tb 6", {}, {"GOMP_SPINCOUNT": "short"}),
        (PLACES, "--threads 2 --numa distribute", {}, {"GOMP_SPINCOUNT": "short"}),
        (PLACES, "--threads 2", {"OMP_PROC_BIND": "false"}, {"GOMP_SPINCOUNT": "short"}),
        ([], "--threads 2", {}, {"GOMP_SPINCOUNT": "short"}),
    ],
)
def test_threads_are_bound_only_where_they_fill_cores_that_nobody_has_placed_them_on(places, arguments, own, chosen):
    sample = load_state(Layout(CHECKOUT / "tests/fixtures/format-1")).generations["1"]
    generation = replace(sample, arguments=tuple(arguments.split()), settings=replace(sample.settings, environment=own))
    assert standing.environment_for(generation, 2, places, "short") == chosen
