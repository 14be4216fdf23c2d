"""Assembling a candidate from the host file, a tuning, a build and its models."""
