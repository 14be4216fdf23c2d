"""All that can befall the machine, and the end of each. One that cannot happen just now returns False."""

import shutil
from pathlib import Path

from tests.year.machine import CPU_FLAGS

STATE_FILES = ("state.json", "state.copy.json")
DAMAGE = {
    "truncated": lambda content: content[: len(content.rstrip()) // 2],
    "emptied": lambda content: b"",
    "zeroed": lambda content: content[:100] + bytes(len(content) - 100),
    "misshapen": lambda content: b'{"format": 1, "servers": 7}',
    "deleted": None,
}


def commit(machine, flaw):
    machine.upstream.commit(flaw)


def crash(machine):
    services = [service for service, server in machine.servers.items() if server.in_service]
    if not services:
        return False
    return machine.crash(services[0])


def ail(machine, ailment):
    return machine.is_serving and machine.in_service.ail(ailment)


def passing_error(machine):
    if not machine.is_serving:
        return False
    machine.in_service.passing_errors = 1
    return True


def long_request(machine, seconds, mute):
    if not machine.is_serving or machine.in_service.has_long_request:
        return False
    return machine.in_service.begin_long_request(seconds, mute)


def traffic(machine, is_constant):
    machine.has_traffic = is_constant
    if machine.in_service:
        machine.in_service.set_traffic(is_constant)


def regular_client(machine, is_there):
    machine.has_a_regular_client = is_there
    if machine.in_service:
        machine.in_service.has_a_regular_client = is_there


def delete_their_binary(machine):
    return machine.theirs.running is not None and machine.theirs.binary.unlink(missing_ok=True)


def other_work(machine, is_running):
    machine.set_loaded(is_running)


def kill_the_watch(machine):
    return machine.watcher.pid is not None and machine.watcher.end()


def kill_the_door(machine):
    machine.door.lose_both()


def reboot(machine):
    machine.lose_power()
    machine.boot()


def upgrade_kernel(machine):
    machine.kernel += 1
    reboot(machine)


def upgrade_libc(machine):
    machine.libc += 1
    machine.agents.check()


def older_cpu(machine, is_older):
    machine.cpu_flags = CPU_FLAGS - {"avx2"} if is_older else CPU_FLAGS
    reboot(machine)


def wrong_clock(machine, seconds):
    machine.clock.error = seconds


def full_disk(machine, is_full):
    if not is_full:
        return machine.disk.make_room()
    return not machine.disk.is_read_only and machine.disk.fill()


def read_only_disk(machine, is_read_only):
    machine.disk.set_read_only(is_read_only)


def spoil_model(machine, how):
    machine.disk.spoil_model(machine.last_program.model.name, is_half_written=how == "half written")


def put_models_back(machine, as_new_files):
    return machine.disk.put_models_back(as_new_files)


def delete_build(machine):
    folder = Path(machine.last_program.argv[0]).parents[1]
    if machine.disk.is_read_only or not folder.exists():
        return False
    return shutil.rmtree(folder)


def damage_state(machine, how):
    return damage(machine, STATE_FILES[:1], how)


def upstream_down(machine, is_down):
    machine.upstream.is_reachable = not is_down


def notifier_down(machine, is_down):
    machine.notifier_is_reachable = not is_down


def damage(machine, names, how):
    paths = [machine.layout.root / name for name in names]
    if machine.disk.is_read_only or not all(path.exists() and path.stat().st_size > 100 for path in paths):
        return False
    for path in paths:
        if DAMAGE[how]:
            _overwrite(path, DAMAGE[how](path.read_bytes()))
        else:
            path.unlink()
    return True


def _overwrite(path, content):
    """Write in place, which works on a full disk."""
    with path.open("r+b") as file:
        file.write(content)
        file.truncate()
