"""Runs on the host. Imports only itself and the standard library of Python 3.10."""
