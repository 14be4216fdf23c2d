"""The token's privileges."""

import shlex

from tests.lab.pve.server import Rejection

SHARED_PRIVILEGES = {
    *(f"VM.{name}" for name in ("Allocate", "Audit", "Clone", "PowerMgmt", "Snapshot")),
    *(f"VM.Config.{name}" for name in ("CDROM", "CPU", "Cloudinit", "Disk", "HWType", "Memory")),
    *(f"VM.Config.{name}" for name in ("Network", "Options")),
    *(f"Datastore.{name}" for name in ("Allocate", "AllocateSpace", "AllocateTemplate", "Audit")),
    *("SDN.Audit", "SDN.Use", "Sys.AccessNetwork", "Sys.Audit", "Sys.Modify", "Mapping.Use", "Pool.Audit"),
}
AGENT_PRIVILEGES = {
    8: {"VM.Monitor"},
    9: {f"VM.GuestAgent.{name}" for name in ("Audit", "FileRead", "FileWrite", "Unrestricted")},
}


class Access:
    def __init__(self, version: int, token_id: str) -> None:
        self.token_id = token_id
        self.known = SHARED_PRIVILEGES | AGENT_PRIVILEGES[version]
        self.grants: dict[str, set[str]] = {"/": set(self.known)}
        self.roles: dict[str, set[str]] = {}
        self.pools: set[str] = set()
        self.pool_of: dict[str, str] = {}  # a VM's path to its pool's

    def held(self, path: str) -> set[str]:
        """The deepest grant on the way to a path replaces those above it. A pool adds to its members'."""
        above = [granted for granted in self.grants if f"{path}/".startswith(f"{granted.rstrip('/')}/")]
        own = self.grants[max(above, key=len)] if above else set()
        return own | (self.held(self.pool_of[path]) if path in self.pool_of else set())

    def allows(self, path: str, *any_of: str) -> bool:
        return not self.held(path).isdisjoint(any_of)

    def check(self, path: str, *any_of: str) -> None:
        if not self.allows(path, *any_of):
            raise Rejection(403, f"Permission check failed ({path}, {'|'.join(any_of)})")

    def run_pveum(self, text: str) -> None:
        """Carry out the `pveum` lines in a message or a manual."""
        for line in text.replace("\\\n", "").splitlines():
            for command in line.split(" || ") if line.strip().startswith("pveum ") else ():
                if self._pveum(shlex.split(command)[1:]):
                    break

    def _pveum(self, words: list[str]) -> bool:
        match words:
            case ["role", "add", role, "--privs", _] if role in self.roles:
                return False
            case ["role", "add", role, "--privs", names] | ["role", "modify", role, "--privs", names, "--append", "1"]:
                self.roles.setdefault(role, set()).update(names.replace(",", " ").split())
                assert self.roles[role] <= self.known, f"invalid privilege {self.roles[role] - self.known}"
            case ["acl", "modify", path, "--roles", roles, "--users", user, "--tokens", token]:
                # A token holds only what both it and its user were granted.
                if token == self.token_id and token.startswith(f"{user}!"):
                    self.grants.setdefault(path, set()).update(*(self.roles[role] for role in roles.split(",")))
            case ["pool", "add", pool]:
                self.pools.add(pool)
            case _:
                assert words[:2] == ["user", "add"] or words[:3] == ["user", "token", "add"], words
        return True
