"""What the kernel is told about a host's processes, under real systemd and with no root."""

import re

import pytest

from llamawright.agent.hardware.resources import read_cores
from llamawright.agent.store.standing import LONG_SPINS, SHORT_SPINS
from llamawright.agent.system import priority
from tests.lab.controller import eventually
from tests.lab.ssh_host import ROOT, SERVER

pytestmark = pytest.mark.system


def standing(box, pid):
    """Its level, its session's where the kernel groups them, and its spins."""
    nice = int(box.guest.run(f"ps -o ni= -p {pid}").stdout)
    session = box.guest.run(f"cat /proc/{pid}/autogroup", check=False).stdout.split()[-1:]
    assert session in ([], [str(nice)])
    spins = re.search(r"GOMP_SPINCOUNT=(\d+)", box.guest.run(f"cat /proc/{pid}/environ").stdout)
    return nice, spins and spins[1]


def shown(box, unit, name):
    return box.guest.run(f"systemctl show --value --property {name} '{unit}'").stdout.strip()


def standing_of_a_trial(box):
    box.upstream.commit(load_seconds=600)
    rebuild = box.start("rebuild")
    server = str(box.server()["pid"])
    # The build's probes also run the program, but at idle priority and so as the class IDL.
    listing = "ps -eo pid=,cls=,args= | awk '$2 == \"TS\" && $3 ~ /builds.*llama-server$/ && /--port/ {print $1}'"
    eventually(lambda: box.guest.run(f"test -e {ROOT}/run/trial.json", check=False).returncode == 0)
    (trial,) = eventually(lambda: set(box.guest.run(listing).stdout.split()) - {server})
    found = standing(box, trial)
    box.run("cancel")
    box.finish(rebuild, expect=None)
    return found


def test_the_server_its_trial_and_its_door_go_first_alike(box):
    cores = read_cores().physical
    first = (priority.nice_for(cores), LONG_SPINS)
    box.write(door={"listen": "0.0.0.0"})
    box.run("provision")
    assert standing(box, box.server()["pid"]) == first == standing_of_a_trial(box)
    for unit in (SERVER, "llamawright-box-door.service", "llamawright-box-keeper.service"):
        assert standing(box, shown(box, unit, "MainPID"))[0] == first[0]
        assert (shown(box, unit, "Slice"), shown(box, unit, "CPUWeight")) == (
            "-.slice",
            str(priority.weight_for(cores)),
        )
    assert SERVER in shown(box, "llamawright-box-door.service", "After")  # so it stops first, and can save prompts

    box.write(cpu_priority="normal")
    box.run("provision", "--playbook", playbook(box, "toolchain, units"))
    assert standing(box, box.server()["pid"]) == (0, SHORT_SPINS)
    assert shown(box, SERVER, "Slice") == "system.slice"


def playbook(box, steps):
    (box.folder / "playbooks").mkdir()
    (box.folder / "playbooks/part.yaml").write_text(f"steps: [{steps}]")
    return "part"


@pytest.mark.extended
def test_with_no_root_a_server_spins_briefly(box):
    box.write(scope="user", supervisor="background")
    box.run("provision")
    assert standing(box, box.server()["pid"]) == (0, SHORT_SPINS)


@pytest.mark.extended
def test_a_trial_has_no_lead_over_a_server_that_was_started_without_one(box):
    box.write(supervisor="background", cpu_priority="normal")
    box.run("provision")
    box.write(cpu_priority="high")
    box.run("provision")
    assert standing(box, box.server()["pid"]) == (0, SHORT_SPINS) == standing_of_a_trial(box)
    box.run("restart")
    assert standing(box, box.server()["pid"])[0] == priority.nice_for(read_cores().physical)
