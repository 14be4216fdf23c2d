"""From a source and the host's facts to an immutable folder of binaries."""
