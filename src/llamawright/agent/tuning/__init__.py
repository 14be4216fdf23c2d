"""Searching for the settings that do the user's own work soonest."""
