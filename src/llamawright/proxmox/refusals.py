"""Why Proxmox says no, and what to do about it."""

import re
from collections.abc import Sequence
from enum import Enum

from llamawright.agent.errors import Failure


class Reason(Enum):
    """The refusals that we tell apart, each with the patterns that mark it.

    Proxmox has no error codes, so its text is the only signal. It is matched here alone.
    """

    NO_PERMISSION = ("Permission check failed",)
    NO_QUORUM = ("no quorum",)
    NO_SPACE = ("No space left", "out of space", "nsufficient free")
    NO_SNAPSHOTS = ("snapshot feature is not available",)
    NO_SUCH_NODE = ("hostname lookup",)
    NO_SUCH_VM = ("does not exist",)
    NO_SUCH_POOL = ("pool '.*' does not exist",)
    NO_SUCH_SNIPPET = (":snippets/.* does not exist",)
    NO_SUCH_FILE = ("No such file",)
    NO_SUCH_DEVICE = (r"Device \S+ does not exist", "Error accessing device", "is not a device")
    FILE_SYSTEM_NOT_GROWN = ("Failed to update the container's filesystem",)
    ID_TAKEN = (r"(VM|CT) \d+ already exists", "config file already exists")
    LEFTOVER_DISK = (r"(vm|subvol)-\d+-.*already exists",)
    HIBERNATED = (r"is locked \(suspended\)",)
    VM_LOCKED = ("is locked",)
    VM_BUSY = ("can't lock file",)
    ALREADY_RUNNING = ("already running",)
    NO_SHUTDOWN = ("powerdown failed", "container did not stop")
    TIMED_OUT = ("got timeout",)
    NO_GUEST_AGENT = ("is not running", "No QEMU guest agent")

    def matches(self, text: str) -> bool:
        return any(re.search(pattern, text) for pattern in self.value)


FIXES = {  # the first that matches is given
    Reason.NO_SUCH_POOL: "Correct `pool`, or make it on a node: pveum pool add NAME",
    Reason.NO_SUCH_SNIPPET: "Put that file on the node, then run the command again.",
    Reason.LEFTOVER_DISK: (
        "An earlier guest with that id left this disk behind. Set another `vmid`; or, if nobody "
        "needs the disk, find it with `pvesm list STORAGE` and delete it with `pvesm free`."
    ),
    Reason.HIBERNATED: "It is hibernated. Resume it with `qm start ID`, and run the command again.",
    Reason.NO_PERMISSION: (
        "Grant the API token that privilege; docs/proxmox.md has the pveum lines."
    ),
    Reason.NO_QUORUM: (
        "Bring enough nodes back for the cluster to have a quorum; see `pvecm status`."
    ),
    Reason.VM_LOCKED: (
        "Wait for the job that holds it. If none is running, clear it with `qm unlock ID`, "
        "or for a container `pct unlock ID`."
    ),
    Reason.VM_BUSY: "Another job is using the guest. Wait for it, then run the command again.",
    Reason.NO_SPACE: "Free some space on that storage, or name another in the host file.",
    Reason.NO_SHUTDOWN: (
        "The guest did not shut down. Do that from inside it, then run the command again."
    ),
    Reason.NO_SNAPSHOTS: (
        "Its storage takes no snapshots. Back the guest up, and set `snapshot: false`."
    ),
}


class Refused(Failure):
    """Proxmox said no, in a reply or as the result of a task."""

    def __init__(self, action: str, text: str, fix: str = "", log: Sequence[str] = ()) -> None:
        """`fix` is given unless FIXES has one for what Proxmox said. `log` is a task's ending."""
        known_fixes = (advice for reason, advice in FIXES.items() if reason.matches(text))
        cause = "\n  ".join([f"Proxmox could not {action}: {text}", *log])
        super().__init__(cause, next(known_fixes, fix))
        self._text = text

    def because(self, *reasons: Reason) -> bool:
        """Whether Proxmox gave any of these reasons."""
        return any(reason.matches(self._text) for reason in reasons)
