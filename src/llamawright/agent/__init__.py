"""Runs on the host. Imports only itself and the standard library of Python 3.10."""

VERSION = "0.2.0"
