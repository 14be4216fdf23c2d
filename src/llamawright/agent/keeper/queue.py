"""Waiting for a model to be ready. However many requests wait for one, it is looked at once."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any

Search = Callable[[], Coroutine[Any, Any, str]]  # ends with the address to send to


class Queue:
    def __init__(self) -> None:
        self.waiting: Counter[str] = Counter()
        self._searches: dict[str, asyncio.Task[str]] = {}

    async def join(self, name: str, search: Search, seconds: float) -> str | None:
        """Return the address, or None if the time runs out first."""
        if name not in self._searches or self._searches[name].done():
            self._searches[name] = asyncio.create_task(search())
        task = self._searches[name]
        self.waiting[name] += 1
        try:
            await asyncio.wait([task], timeout=seconds)
            return task.result() if task.done() else None
        finally:
            self.waiting[name] -= 1
            if not self.waiting[name]:
                self._searches.pop(name).cancel()
