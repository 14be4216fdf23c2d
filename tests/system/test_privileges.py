"""What runs as whom, and on which Python."""

import pytest

from tests.lab.controller import run_printed_curl
from tests.lab.installs import NEWEST, OLDEST_FOR_THE_AGENT, python_of
from tests.lab.ssh_host import ROOT, SERVER, ssh_host

pytestmark = pytest.mark.system

TELL = "id -un >> /var/tmp/who"
SCRATCH = ("/tmp", "/var/tmp", "/var/cache/lab-ccache")


def test_root_runs_nothing_of_the_engines_or_that_a_service_account_can_write(box):
    """The source, its server, and every program in the build account's folder say who runs them."""
    source, guest = box.upstream.path, box.guest
    with (source / "CMakeLists.txt").open("a") as cmake:
        cmake.write(f'execute_process(COMMAND sh -c "{TELL}")\n')
    main = source / "server/__main__.py"
    main.write_text(main.read_text().replace("\nmain()", f"\nos.system('{TELL}')\nmain()"))
    box.upstream.commit()
    guest.run("install -m 666 /dev/null /var/tmp/who; sysctl -qw fs.protected_regular=0 || true")
    box.write(gate={"tolerance": 50})
    box.run("provision")

    hooks = f"{ROOT}/work/source/.git/hooks"
    traps = f"{hooks}/post-checkout {hooks}/reference-transaction {ROOT}/work/build/bin/llama-quantize"
    guest.run(
        f"for f in {traps}; do printf '#!/bin/sh\\n{TELL}\\n' > $f; chmod +x $f; chown llamawright-build $f; done"
    )
    box.upstream.commit()
    for task in ("rebuild", "doctor", "status", "rollback", "gc"):
        box.run(task)
    assert set(guest.run("cat /var/tmp/who").stdout.split()) == {"llamawright-build"}

    own = {
        "llamawright-build": (f"{ROOT}/work", "/var/cache/llamawright/ccache"),
        "llamawright": ("/var/cache/llamawright-box-",),
    }
    for account, places in own.items():
        writable = guest.run(f"runuser -u {account} -- find / -xdev -writable ! -type l", check=False).stdout.split()
        assert writable and [path for path in writable if not path.startswith((*places, *SCRATCH, "/run/lock"))] == []
    print(guest.run(f"systemd-analyze security --threshold=20 {SERVER}").stdout.splitlines()[-1])


def test_missing_tools_are_installed_with_a_sudo_password_in_user_scope(tmp_path):
    with ssh_host(tmp_path, sudo=False) as box:
        box.guest.run("echo 'llama:s3cret' | chpasswd; echo 'llama ALL=(ALL) ALL' > /etc/sudoers.d/llama")
        box.write(scope="user", supervisor="background", engine={"openblas": True})
        assert "sudo apt-get install libopenblas-dev" in box.run("provision", expect=1).err
        box.environment["SUDO_PW"] = "s3cret"
        box.write(sudo_password={"env": "SUDO_PW"})
        assert "install the build tools" in box.run("provision").err


@pytest.mark.extended
@pytest.mark.parametrize("version", [OLDEST_FOR_THE_AGENT, NEWEST])
def test_the_agent_on_the_oldest_python_and_the_newest(tmp_path, version):
    with ssh_host(tmp_path, binds={python_of(version).parents[1]: "/opt/python"}) as box:
        box.guest.run("ln -s /opt/python/bin/python3 /usr/local/bin/python3")
        box.write(gate={"tolerance": 50}, door={"listen": "0.0.0.0"}, servers={"chat": {"api_key": True}})
        done = box.run("provision")
        assert "Paris" in run_printed_curl(done.out) and "Warning" not in done.err
        assert "/usr/local/bin/python3" in box.guest.run(f"systemctl cat {SERVER}").stdout
        box.upstream.commit(), box.upstream.commit(garble=True)
        box.run("rebuild", expect=3)
        for task in ("bisect", "advise", "doctor", "history", "usage", "logs", "gc"):
            box.run(task)
        box.run("tune", "--budget", "10s", "--skip", "engine,compiler,openblas,lto", expect=None)
        box.guest.run("systemctl start llamawright-box-rebuild.service")
        box.run("destroy", "--yes")
