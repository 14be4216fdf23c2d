"""Choosing a new server's ports, so that they clash with no other in the host file."""

from dataclasses import dataclass
from itertools import chain

from llamawright.agent.errors import BadInput
from llamawright.agent.spec import ServerSpec
from llamawright.agent.spec.addresses import FIRST_INNER_PORT, addresses_of
from llamawright.config.host_file import HostFile
from llamawright.config.reader import value_of

UNPRIVILEGED = range(1024, 65536)


@dataclass
class Ports:
    taken: set[int]
    first: int  # at which to begin looking
    behind_door: bool = True

    @staticmethod
    def left_by(file: HostFile, behind_door: bool) -> "Ports":
        servers = file.servers_as_placed().values()
        taken = {file.door.port} if file.door else set()
        for addresses in map(addresses_of, servers):
            taken |= {addresses.public.port, addresses.process.port}
        return Ports(taken, min(server.port for server in servers), behind_door)

    def for_a_server(self, given: str | None = None) -> dict[str, str]:
        """Return its `port` and, only where the usual one will not do, its `inner_port`."""
        port = value_of(ServerSpec, "port", given) if given else self._free_from(self.first)
        if port in self.taken:
            cause = f"The door or another server has port {port}, as its own or as its inner one."
            raise BadInput(cause, "Choose another --port, or leave that out.")
        self.taken.add(port)
        if not self.behind_door:
            return {"port": str(port)}
        usual = addresses_of(ServerSpec(model=(), port=port, behind_door=True)).process.port
        inner = self._free_from(FIRST_INNER_PORT) if usual in self.taken else usual
        self.taken.add(inner)
        return {"port": str(port)} | ({} if inner == usual else {"inner_port": str(inner)})

    def _free_from(self, first: int) -> int:
        ports = chain(range(first, UNPRIVILEGED.stop), UNPRIVILEGED)
        return next(port for port in ports if port not in self.taken)
