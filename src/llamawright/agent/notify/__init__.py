"""Telling the owner: messages, their delivery, and metrics."""
