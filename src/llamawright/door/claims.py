"""Who wants each server to stay loaded, so that no client can unload it from under another."""

import time
from collections import defaultdict

USUAL_CLAIM = 300  # seconds, as in Ollama
MOST_CLIENTS = 256  # of one server; the oldest claim makes way
Claimant = tuple[str, str]  # a key's name, which a household may share, and an address


class Claims:
    def __init__(self) -> None:
        self.last_name: dict[str, str] = {}  # by which each server was asked for
        self._until: defaultdict[str, dict[Claimant, float]] = defaultdict(dict)

    def note(self, server: str, claimant: Claimant, seconds: float) -> None:
        claims = self._until[server]
        claims.pop(claimant, None)
        claims[claimant] = time.monotonic() + seconds
        if len(claims) > MOST_CLIENTS:
            del claims[next(iter(claims))]

    def is_wanted_by_others(self, server: str, claimant: Claimant) -> bool:
        now = time.monotonic()
        return any(until > now for who, until in self._until[server].items() if who != claimant)
