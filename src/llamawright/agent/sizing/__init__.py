"""What fits in the host's memory."""
