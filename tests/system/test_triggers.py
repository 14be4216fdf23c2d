"""The host looks after itself. A guest shares our kernel and CPU, so it is shown changed facts."""

import time

import pytest

from tests.lab.controller import CHECKOUT, eventually, is_healthy
from tests.lab.pretending import driver, pretend
from tests.lab.ssh_host import REBUILD, ROOT, SERVER, ssh_host

pytestmark = pytest.mark.system


def wrapper(name, answer, real="/bin/true"):
    """A shell command that installs a program which gives another version, and otherwise is the real one."""
    asked = "--version|GNU_LIBC_VERSION|*version*nvidia"
    script = f'#!/bin/sh\ncase "$*" in {asked}) echo "{answer}";; *) exec {real} "$@";; esac'
    return f"echo '{script}' > /usr/local/bin/{name}; chmod +x /usr/local/bin/{name}"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    with ssh_host(tmp_path_factory.mktemp("triggers")) as host:
        host.run("provision")
        host.upstream.commit()  # which only the schedule and a new model may take
        yield host


def check(host):
    """Two checks in a row, as the timers start them, and the runs that they added."""
    host.settle()
    before = len(host.runs())
    host.guest.run(f"systemctl start {REBUILD}; systemctl start {REBUILD}")
    return host.runs()[before:]


def commit_of(host):
    state = host.state()
    return state["generations"][state["servers"]["chat"]["current"]]["build"]["commit"]


def a_month_goes_by(state):
    state["servers"]["chat"]["refreshed_at"] -= 32 * 86400
    for model in state["models"].values():
        model["acquired_at"] -= 32 * 86400


def built_on_another_cpu(state):
    generation = state["generations"]["1"]
    generation["key"] = generation["build"]["recipe"] = "another"
    generation["build"]["features"] = generation["build"]["cpu_features"] = [*generation["build"]["features"], "SVE"]


def test_nothing_is_due_at_first(host):
    assert check(host) == []


def test_an_upgrade_with_dnf5_starts_the_check(host):
    host.settle()
    began = f"systemctl show --value -p ExecMainStartTimestampMonotonic {REBUILD}"
    before = host.guest.run(began).stdout
    eventually(lambda: host.guest.run(f"echo upgraded >> /var/log/dnf5.log; {began}").stdout != before, 60)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (pretend("/proc/sys/kernel/osrelease", "s/.*/6.8.0-52/"), " -> 6.8.0-52"),
        (driver("580.1"), "driver none -> nvidia 580.1"),
        (wrapper("nvcc", "release 13.2, V13.2.1"), "toolkit none -> CUDA 13.2.1"),
        (wrapper("c++", "c++ 99.1", "/usr/bin/c++"), " -> c++ 99.1"),
        (wrapper("getconf", "glibc 9.9", "/usr/bin/getconf"), " -> glibc 9.9"),
        (pretend("/proc/cpuinfo", "s/ bmi2//"), "CPU features -BMI2"),
    ],
    ids=["kernel", "driver", "toolkit", "compiler", "libc", "cpu"],
)
def test_a_changed_fact_rebuilds_the_same_commit_once(host, change, reason):
    commit = commit_of(host)
    host.settle()
    before = len(host.runs())
    host.guest.run(change)
    check(host)
    (run,) = host.runs()[before:]
    assert len(run["reasons"]) == 1 and reason in run["reasons"][0]
    assert (run["outcomes"][0]["verdict"], commit_of(host)) == ("promoted", commit), run
    assert is_healthy(host.url)


def test_a_new_model_moves_the_commit(host):
    newest = host.upstream.commit()
    host.guest.run("cp /srv/model.gguf /srv/new; mv /srv/new /srv/model.gguf")
    (run,) = check(host)
    new_model, new_commit = run["outcomes"]
    assert new_model["verdict"] == "promoted" and new_model["commit"] != newest
    assert new_commit["ratios"]  # raced against the old commit, on the new model
    assert (run["reasons"], commit_of(host)) == (["a model is newer than the build"], newest)


def test_a_driver_that_is_not_loaded_waits_for_the_reboot(host):
    host.guest.run(f"{driver('580.2')}; {wrapper('modinfo', '590.0')}")
    assert check(host) == []
    assert "not loaded until the next reboot" in host.guest.run(f"journalctl -u {REBUILD}").stdout
    host.guest.run(driver("590.0"))
    assert [run["reasons"][0][-12:] for run in check(host)] == ["nvidia 590.0"]


def test_a_package_upgrade_starts_the_check_once_it_is_over(host):
    before = len(host.runs())
    hook = wrapper("getconf", "glibc 10.0", "/usr/bin/getconf")
    host.guest.run("cat > /run/hook", input=f"sleep 3; {hook}")
    host.guest.run("apt-get -o DPkg::Post-Invoke::='sh /run/hook' install --yes qemu-guest-agent")
    eventually(lambda: host.runs()[before:])
    host.settle()
    assert [run["reasons"][0][-10:] for run in host.runs()[before:]] == ["glibc 10.0"]


def test_the_timer_takes_the_newest_commit_that_is_old_enough(box):
    box.run("provision")
    aged = box.upstream.commit(age_days=4)
    box.upstream.commit(age_days=1)
    box.edit_state(a_month_goes_by)
    # The machine was off when the month turned, so the timer catches up.
    timer = "llamawright-box-rebuild.timer"
    box.guest.run(f"systemctl stop {timer}; touch -d '40 days ago' /var/lib/systemd/timers/stamp-{timer}")
    box.guest.run(f"systemctl start {timer}")
    eventually(lambda: box.runs()[1:])
    check(box)
    (run,) = box.runs()[1:]
    assert run["reasons"][0].startswith("the schedule (monthly)") and commit_of(box) == aged


def test_the_check_at_boot_revives_a_server_whose_cpu_lost_a_feature(box, tmp_path):
    (tmp_path / "templates").mkdir()
    template = (CHECKOUT / "templates/check.timer.j2").read_text()
    (tmp_path / "templates/check.timer.j2").write_text(template.replace("OnStartupSec=1min", "OnStartupSec=5"))
    closed = time.strftime("%H:00-%H:01", time.gmtime(time.time() + 6 * 3600))
    box.write(rebuild={"window": closed})
    box.run("provision")
    box.settle()  # or a job could save the state over this edit
    # The server's sandbox mounts a /proc of its own, so it is the build that is made to want more.
    box.edit_state(built_on_another_cpu)
    box.guest.reboot()
    eventually(lambda: "no longer has SVE" in box.guest.run(f"journalctl -u {SERVER}").stdout)
    box.guest.run(f"systemctl reset-failed {SERVER}")  # as the watch's restart does, which is no stop by hand
    eventually(lambda: box.runs()[1:])
    assert box.runs()[1]["reasons"] == ["CPU features -SVE"] and is_healthy(box.url)


def test_the_window_a_stopped_server_and_an_ignored_trigger_each_hold_it_back(box):
    closed = time.strftime("%H:00-%H:01", time.gmtime(time.time() + 6 * 3600))
    box.write(rebuild={"window": closed, "schedule": "Sun *-*-1..7 04:00", "ignore": ["libc"]})
    box.run("provision")
    box.guest.run(wrapper("getconf", "glibc 9.9", "/usr/bin/getconf"))
    assert box.status()["due"] == []
    box.guest.run(pretend("/proc/sys/kernel/osrelease", "s/.*/6.8.0-52/"))
    assert check(box) == []
    assert "outside the window" in box.run("rebuild", "--if-due").err
    box.guest.run(f"systemctl stop {SERVER}")
    # A provision would put this in force too, but would also rebuild at once.
    box.guest.run(f"""sed -i 's/"{closed}"/null/' {ROOT}/private/setup.json""")
    assert "stopped by hand" in box.run("rebuild", "--if-due").err
    box.guest.run(f"systemctl start {SERVER}")
    box.run("rebuild", "--if-due")
    assert [run["outcomes"][0]["verdict"] for run in box.runs()] == ["promoted", "promoted"]
