"""Asking a running server whether it is right, and how fast."""
