"""What host files for the same machine cannot both have."""

from collections.abc import Iterator
from itertools import product

from llamawright.agent.spec.addresses import Address, addresses_of
from llamawright.config.host_file import HostFile

EVERY_ADDRESS = ("0.0.0.0", "::")


def shared_ports(file: HostFile, others: list[HostFile]) -> list[str]:
    """A warning for each port of the file's that one of the others wants too."""
    warnings = []
    for other in others:
        if not _share_a_machine(file, other):
            continue
        for (name, ours), (other_name, theirs) in product(_addresses(file), _addresses(other)):
            if _overlap(ours, theirs):
                warnings.append(
                    f"{file.name}, `{name}`: port {ours.port} is also that of {other.name}, "
                    f"`{other_name}`, on the same machine. Only one of them can serve at a time."
                )
    return warnings


def _share_a_machine(file: HostFile, other: HostFile) -> bool:
    if file.ssh and other.ssh:
        return file.ssh.address.rpartition("@")[2] == other.ssh.address.rpartition("@")[2]
    return file.local and other.local


def _addresses(file: HostFile) -> Iterator[tuple[str, Address]]:
    if file.door:
        yield "door", Address(file.door.listen, file.door.port)
    for name, server in file.servers_as_placed().items():
        addresses = addresses_of(server)
        yield name, addresses.public
        if addresses.process != addresses.public:
            yield name, addresses.process


def _overlap(one: Address, other: Address) -> bool:
    takes_all = one.listen in EVERY_ADDRESS or other.listen in EVERY_ADDRESS
    return one.port == other.port and (takes_all or one.listen == other.listen)
