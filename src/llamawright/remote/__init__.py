"""Reaching a host, and calling the agent there."""
