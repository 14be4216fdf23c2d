"""Watching what serves: noticing faults, mending them, and telling the owner."""
