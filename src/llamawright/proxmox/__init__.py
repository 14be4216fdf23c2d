"""Guests on Proxmox VE. `machine.Machine` is the way in."""
