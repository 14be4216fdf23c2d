"""The door: one process on a host, through which every request and answer passes.

It runs on aiohttp, which the controller packs with it. `routing`, `keys`, `queue` and `bodies`
decide, and do no I/O.
"""
