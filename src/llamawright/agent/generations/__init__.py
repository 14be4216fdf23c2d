"""Trying, promoting and rolling back what a server runs."""
