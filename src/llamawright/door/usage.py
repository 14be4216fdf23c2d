"""Counting requests: the tokens that a server says it read and wrote, and the metrics."""

import asyncio
import re
import time
from contextlib import suppress
from pathlib import Path

from llamawright.agent.door import usage
from llamawright.agent.door.usage import Request
from llamawright.agent.system.prometheus import Sample

KEPT = 16 << 10  # bytes at each end of an answer, where every API puts its counts
REQUESTS_SHOWN = 30
DAYS_SHOWN = 30
LINES_AT_ONCE = 100  # of the ledger, between two turns of the answers that are streaming
# Inside a JSON string the quotes would be escaped, so this finds only keys.
COUNT = re.compile(
    rb'"(\w*_tokens|tokens_evaluated|tokens_predicted|(?:prompt|cache|predicted)_n'
    rb'|n_past|predicted_per_second)"\s*:\s*(\d{1,12}(?:\.\d+)?)'
)
LAST_EVENT = re.compile(
    rb'^data: ?\[DONE\]|"type": ?"(message_stop|response\.completed)"|"stop": ?true', re.MULTILINE
)
MEANINGS = {
    "door_loaded": "1 if the server is in memory.",
    "door_waiting": "Requests that are waiting for the model.",
    "door_running": "Requests that the model is answering.",
    "door_refusals_total": "Requests that the door refused, since it started.",
    "door_fallbacks_total": "Requests for a remote that went to its fallback.",
    "door_saved_prompts_total": "Prompts saved and restored, and those for which that failed.",
    "door_requests_total": "Requests for work.",
    "door_tokens_total": "Their tokens: of the prompt, of those the cached, and of the answer.",
    "door_seconds_total": "Their time: queued, loading, to the first token, and in all.",
}


class Meter:
    """Watches one answer go by."""

    def __init__(self) -> None:
        self._head = b""
        self._tail = bytearray()
        self._events = 0
        self._began = 0.0

    def see(self, chunk: bytes) -> None:
        self._began = self._began or time.monotonic()
        self._events += chunk.count(b"data:")
        if len(self._head) < KEPT:
            self._head += chunk[:KEPT]
        self._tail += chunk
        del self._tail[:-KEPT]

    @property
    def speed_so_far(self) -> float:
        """A stream has about one event for each token."""
        seconds = time.monotonic() - self._began
        return (self._events - 1) / seconds if self._events > 1 and seconds > 0.5 else 0

    @property
    def saw_the_end(self) -> bool:
        """Clients hang up at a stream's last event, without waiting for the end of its body."""
        return bool(self._events and LAST_EVENT.search(self._tail))

    def fill_in(self, request: Request, usual_speed: float | None) -> None:
        found = COUNT.findall(self._head) + COUNT.findall(self._tail)
        counts = {name.decode(): float(value) for name, value in found}

        def first_of(*names: str) -> int | None:
            return next((int(counts[name]) for name in names if name in counts), None)

        cached = first_of("cached_tokens", "cache_read_input_tokens", "cache_n") or 0
        whole = first_of("prompt_tokens", "tokens_evaluated")
        if whole is None and "input_tokens" in counts:  # Anthropic's alone leaves out the cached
            whole = int(counts["input_tokens"] + counts.get("cache_read_input_tokens", 0))
        read = first_of("prompt_n")
        if whole is None and "n_past" in counts:  # all that ik_llama.cpp's stream tells of it
            whole = max(read or 0, int(counts["n_past"] - counts.get("predicted_n", 1) + 1))
        if whole is None:
            whole = (read or 0) + cached
        elif not cached and read is not None:
            cached = max(0, whole - read)
        written = first_of("completion_tokens", "output_tokens", "tokens_predicted", "predicted_n")
        is_cut = request.outcome != "answered" and not written
        request.prompt_tokens = whole
        request.cached_tokens = cached
        request.answer_tokens = (
            self._events if is_cut else written or 0
        )  # a cut stream has no total
        request.explain(counts.get("predicted_per_second"), usual_speed)


class Counts:
    def __init__(self, folder: Path) -> None:
        self.ledger = usage.Ledger(folder, REQUESTS_SHOWN, DAYS_SHOWN)
        self.answering: dict[Meter, str] = {}  # the model of each answer that is on its way
        self._folder = folder
        self._totals: dict[tuple[str, tuple[tuple[str, str], ...]], float] = {}

    def add(self, metric: str, amount: float = 1, **labels: str) -> None:
        series = (metric, tuple(labels.items()))
        self._totals[series] = self._totals.get(series, 0) + amount

    def add_request(self, request: Request) -> None:
        who = {"key": request.key, "model": request.model}
        self.add("door_requests_total", 1, **who, outcome=request.outcome)
        for kind in ("prompt", "cached", "answer"):
            self.add("door_tokens_total", getattr(request, f"{kind}_tokens"), **who, kind=kind)
        for phase in ("queued", "loading", "first_token", "seconds"):
            seconds = round(getattr(request, phase) or 0, 3)
            setattr(request, phase, seconds if getattr(request, phase) is not None else None)
            self.add("door_seconds_total", seconds, **who, phase=phase.replace("seconds", "all"))
        with suppress(OSError):  # a full disk must not cost a request
            usage.append(self._folder, request)

    async def catch_up(self) -> None:
        """Bring the ledger up to date. It costs nothing until somebody looks."""
        with suppress(OSError):
            while not self.ledger.catch_up(LINES_AT_ONCE):
                await asyncio.sleep(0)

    def speed_now(self, model: str) -> float:
        return sum(meter.speed_so_far for meter, name in self.answering.items() if name == model)

    def samples(self) -> list[Sample]:
        return [
            Sample(metric, dict(labels), total) for (metric, labels), total in self._totals.items()
        ]
