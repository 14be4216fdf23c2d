"""From a command that somebody already has to a host file. Nothing that is read is ever run."""
