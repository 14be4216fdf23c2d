"""Measuring servers side by side, and saying what holds them back."""
