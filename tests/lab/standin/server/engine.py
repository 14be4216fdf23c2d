"""Slots, and generation that takes simulated time."""

import contextlib
import itertools
import json
import math
import os
import random
import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import language
from build import FAULTS, IK

PROMPT_MS_PER_TOKEN = 0.2
GENERATION_MS_PER_TOKEN = 1.0
JITTER = 0.01
TRAINED_CONTEXT = 8192


@dataclass
class Slot:
    id: int
    id_task: int = -1
    busy: bool = False
    ignores_eos: bool = False
    prompt: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Result:
    slot: int
    prompt_tokens: int
    pieces: list[str]
    hit_limit: bool
    timings: dict[str, float]


class RequestError(Exception):
    """Its arguments are the HTTP status and the message."""


class Engine:
    def __init__(self, options: dict[str, str], seed: int) -> None:
        self.model = options.get("--model", "")
        self.options = options
        self.drafts = "--model-draft" in options
        parallel = int(options.get("--parallel", 0))
        self.slots = [Slot(number) for number in range(parallel if parallel > 0 else 1 if IK else 4)]
        self.context = int(options.get("--ctx-size", 0)) or TRAINED_CONTEXT
        shares_context = not IK and (parallel <= 0 or "--kv-unified" in options)
        self.slot_context = self.context if shares_context else self.context // len(self.slots)
        self.counters = Counter(prompt_tokens_total=0, tokens_predicted_total=0, requests_deferred=0)
        self.task_ids = itertools.count()
        self._slot_freed = threading.Condition()
        self._random = random.Random(seed)

    def generate(self, prompt: list[str], answer: str | None, limit: int, request: dict, live: bool = False) -> Result:
        """Say `answer` and stop, or with no answer ramble on to the limit, as a base model does.

        For a `live` stream, only the prompt's time is spent here, and the rest in `decode`.
        """
        if FAULTS.crash:
            os.abort()
        if len(prompt) >= self.slot_context:
            if not IK:
                raise RequestError(400, f"request ({len(prompt)} tokens) exceeds the available context size")
            prompt = prompt[-self.slot_context // 2 :]  # context shift is on by default there
        room = self.slot_context - len(prompt)
        limit = room if limit < 0 else min(max(limit, 1), room)

        with self._slot(request.get("id_slot", -1)) as slot:
            sticks = IK and slot.ignores_eos and "logit_bias" not in request
            slot.ignores_eos = sticks or request.get("ignore_eos", False)
            wanted = language.split(answer or "")
            endless = slot.ignores_eos or answer is None
            pieces = list(itertools.islice(itertools.chain(wanted, language.filler() if endless else ()), limit))

            reused = _shared_length(slot.prompt, prompt[:-1]) if request.get("cache_prompt", True) else 0
            slot.prompt = prompt
            timings = self._spend_time(len(prompt) - reused, len(pieces), live)
        timings |= {"n_ctx": self.slot_context, "n_past": len(prompt)} if IK else {"cache_n": reused}
        pieces = language.garbled(pieces) if FAULTS.garble else pieces
        return Result(slot.id, len(prompt), pieces, len(pieces) == limit, timings)

    def decode(self, result: Result) -> Iterator[str]:
        with self._slot(result.slot):
            began, step = time.monotonic(), result.timings["predicted_ms"] / 1000 / max(len(result.pieces) - 1, 1)
            for number, piece in enumerate(result.pieces):
                time.sleep(max(0, began + number * step - time.monotonic()))
                yield piece

    @contextlib.contextmanager
    def _slot(self, wanted: int) -> Iterator[Slot]:
        allowed = self.slots if wanted < 0 else [self.slots[wanted % len(self.slots)]]
        with self._slot_freed:
            self.counters["requests_deferred"] += 1
            slot = self._slot_freed.wait_for(lambda: next((each for each in allowed if not each.busy), None))
            self.counters["requests_deferred"] -= 1
            slot.busy, slot.id_task = True, next(self.task_ids)
        try:
            yield slot
        finally:
            with self._slot_freed:
                slot.busy = False
                self._slot_freed.notify_all()

    def _spend_time(self, prompt_n: int, predicted_n: int, live: bool) -> dict[str, float]:
        """Sleep, but report the nominal times, so that a busy test machine changes no verdict."""
        decodes = max(predicted_n - 1, 1)  # the first token comes with the prompt
        prompt_ms = prompt_n * PROMPT_MS_PER_TOKEN * FAULTS.slow_prompt * self._pace()
        predicted_ms = decodes * GENERATION_MS_PER_TOKEN * FAULTS.slow_generation * self._pace()
        time.sleep((prompt_ms + predicted_ms * (not live)) / 1000)
        with self._slot_freed:
            self.counters.update(prompt_tokens_total=prompt_n, tokens_predicted_total=predicted_n)
        timings = {
            "prompt_n": 0 if FAULTS.no_prompt_count else prompt_n,
            "prompt_ms": prompt_ms,
            "prompt_per_second": 1000 * prompt_n / prompt_ms,
            "predicted_n": predicted_n,
            "predicted_ms": predicted_ms,
            "predicted_per_second": 1000 * (predicted_n if IK else decodes) / predicted_ms,
        }
        return timings | ({"draft_n": decodes, "draft_n_accepted": decodes // 2} if self.drafts else {})

    def _pace(self) -> float:
        slowdown = Path(f"{self.model}.slowdown")
        machine = float(slowdown.read_text()) if slowdown.exists() else 1
        return machine * self._worth_of_levers() * self._random.uniform(1 - JITTER, 1 + JITTER)

    def _worth_of_levers(self) -> float:
        """A test says beside the model what the dialect, a flag with its value, or both multiply the time by."""
        levers = Path(f"{self.model}.levers")
        dialect, flags = "ik_llama.cpp" if IK else "llama.cpp", [" ".join(pair) for pair in self.options.items()]
        pulled = {dialect, *flags, *(f"{dialect} {flag}" for flag in flags)}
        worth = json.loads(levers.read_text()) if levers.exists() else {}
        return math.prod(factor for lever, factor in worth.items() if lever in pulled)


def _shared_length(old: list[str], new: list[str]) -> int:
    pairs = zip(old, new, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
