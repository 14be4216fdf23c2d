"""Promoting, rolling back, recording and collecting generations."""
