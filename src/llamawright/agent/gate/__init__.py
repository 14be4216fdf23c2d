"""Judging a candidate: it loads, is right, and is not slower."""
