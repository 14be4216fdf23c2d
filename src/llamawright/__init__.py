"""Provision, build and look after a natively compiled llama-server."""
