"""The door: a private nginx before the servers. This package writes its files and runs it."""
