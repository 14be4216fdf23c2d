"""What the host keeps on its disk."""
