"""Whether the server's account can use the devices that a container shares with its node."""

import grp
import os

from ..host import Host
from ..spec.answers import DeviceAccess
from ..system import accounts
from .queries import CheckDevices

DEVICE_GROUPS = ("video", "render")  # the units add the server to each that the host has


def device_groups() -> list[grp.struct_group]:
    return [group for group in grp.getgrall() if group.gr_name in DEVICE_GROUPS]


def check(host: Host, asked: CheckDevices) -> DeviceAccess:
    groups = {group.gr_name: group.gr_gid for group in device_groups()}
    account = None
    if host.setup.scope == "system":
        # Until it is made, any account without rights of its own gives the same answer.
        account = accounts.find(accounts.SERVER_ACCOUNT) or accounts.find("nobody")

    def try_each() -> dict[str, str]:
        if account:
            os.setgroups(list(groups.values()))
            os.setgid(account.pw_gid)
            os.setuid(account.pw_uid)
        return {path: fault for path in asked.paths if (fault := _fault_in_opening(path))}

    faults = accounts.run_as(None, dict[str, str], try_each)
    return DeviceAccess(faults, groups.get("render", groups.get("video", 0)))


def _fault_in_opening(path: str) -> str | None:
    try:
        os.close(os.open(path, os.O_RDWR))
    except OSError as error:
        return error.strerror
    return None
