"""Virtual machines on Proxmox VE. `machine.VirtualMachine` is the way in."""
