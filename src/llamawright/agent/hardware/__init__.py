"""What the host has. Probes return text, and pure functions parse it."""
