"""A Proxmox VE simulator: real HTTPS on loopback, and as strict as Proxmox about the calls that we make."""

from tests.lab.pve.cluster import SimulatedVm
from tests.lab.pve.server import Request
from tests.lab.pve.simulator import Simulator

__all__ = ["Request", "SimulatedVm", "Simulator"]
