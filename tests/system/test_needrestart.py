"""libc is upgraded under a host whose needrestart restarts services unasked."""

import pytest

from tests.lab import cards
from tests.lab.controller import eventually
from tests.lab.door import Clients
from tests.lab.needrestart import host_with_needrestart, upgrade_libc
from tests.lab.ssh_host import REBUILD

pytestmark = pytest.mark.system

CMAKE_THAT_WAITS = '[ "$1" != --build ] || until [ -e /srv/go ]; do sleep 0.1; done; exec /usr/bin/cmake "$@"'
# In a longer upgrade the path unit does this, and the check then waits for apt's lock.
START_THE_CHECK = f"until pgrep -f agent.pyz.rebuil[d]; do systemctl start --no-block {REBUILD}; sleep 0.1; done"
OUR_OUTDATED = (
    "grep -ls 'libc.so.6 (deleted)' $(pgrep -f '/var/lib/llamawrigh[t]|door-.*[.]pyz' | sed 's|.*|/proc/&/maps|')"
)


def pid_of(box, service):
    return box.guest.run(f"systemctl show --value -p MainPID llamawright-box-{service}").stdout


def test_no_job_or_request_is_lost_and_apt_ends_and_every_process_gets_the_new_libc(tmp_path):
    with host_with_needrestart(tmp_path) as box:
        guest = box.guest
        cards.program(guest.root / "usr/local/bin", "cmake", CMAKE_THAT_WAITS)
        box.write(door={"listen": "0.0.0.0", "port": 8000, "api_key": False}, watch={"interval": 2})
        provision = box.start("provision")
        eventually(lambda: provision.poll() is not None or guest.run("pgrep -f 'cmak[e] --build'", check=False).stdout)
        said = upgrade_libc(box)
        assert "systemctl restart" in said and "cron.service" in said and "llamawright" not in said
        guest.run("touch /srv/go")
        box.finish(provision)

        box.settle()
        before = {service: pid_of(box, service) for service in ("server-chat", "door", "keeper", "watch")}
        with Clients([(f"http://{guest.address}:8000", "chat")] * 2, pause=0.1, tokens=200) as clients:
            eventually(lambda: clients.answered or clients.lost)
            said = upgrade_libc(box, first=START_THE_CHECK)
            assert "cron.service" in said and "llamawright" not in said
            eventually(lambda: not guest.run(OUR_OUTDATED, check=False).stdout)
            box.settle()
            so_far = len(clients.answered)
            eventually(lambda: len(clients.answered) > so_far or clients.lost)
        assert clients.lost == []
        assert [service for service in before if pid_of(box, service) != before[service]] == ["server-chat"]
        assert [run["action"] for run in box.runs_and_alerts()] == ["provision"]

        box.run("destroy", "--yes")
        assert guest.run("grep -rl llamawright /etc/needrestart", check=False).stdout == ""
