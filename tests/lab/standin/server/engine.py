"""Slots, and generation that takes simulated time."""

import contextlib
import fnmatch
import itertools
import json
import math
import os
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import language
from build import FAULTS, IK

PROMPT_MS_PER_TOKEN = 0.2
GENERATION_MS_PER_TOKEN = 1.0
JITTER = 0.01
TRAINED_CONTEXT = 8192
STEP_SECONDS = 0.05
FREE_SECONDS = 1  # a request uses no CPU before this, so that most tests cost none
CPU_SHARE = 0.15


@dataclass
class Slot:
    id: int
    id_task: int = -1
    busy: bool = False
    ignores_eos: bool = False
    prompt: list[str] = field(default_factory=list)
    began: float = 0
    held: int = 0  # tokens in its cache
    processed: int = 0
    decoded: int = 0
    is_spoilt: bool = False  # by a restore, until a prompt is read anew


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
        made_as = re.search(r"-as-I?Q(\d)", self.model)  # by the product, with an importance matrix
        self.bits = int(made_as[1]) if made_as else 8
        self.levers = Path(os.environ.get("LEVERS", f"{self.model}.levers"))
        self.drafts = bool({"--model-draft", "--spec-type"} & set(options)) and not FAULTS.no_drafts
        parallel = int(options.get("--parallel", 0))
        self.slots = [Slot(number) for number in range(parallel if parallel > 0 else 1 if IK else 4)]
        self.context = int(options.get("--ctx-size", 0)) or TRAINED_CONTEXT
        shares_context = not IK and (parallel <= 0 or "--kv-unified" in options)
        self.slot_context = self.context if shares_context else self.context // len(self.slots)
        self.counters = Counter(prompt_tokens_total=0, tokens_predicted_total=0, requests_deferred=0)
        self.task_ids = itertools.count()
        errs = options.get("--port") == str(FAULTS.errors_on_port)
        self.answers_left = FAULTS.errors_after if errs else math.inf
        self._slot_freed = threading.Condition()
        self._random = random.Random(seed)

    def generate(self, prompt: list[str], answer: str | None, limit: int, request: dict, live: bool = False) -> Result:
        """Say `answer` and stop, or with no answer ramble on to the limit, as a base model does.

        For a `live` stream, only the prompt's time is spent here, and the rest in `decode`.
        """
        if FAULTS.crash or request.get("abort"):  # that, for tests only
            os.abort()
        self.answers_left -= 1
        if self.answers_left < 0:
            raise RequestError(500, "Compute error.")
        if len(prompt) >= self.slot_context:
            if not IK:
                raise RequestError(400, f"request ({len(prompt)} tokens) exceeds the available context size")
            prompt = prompt[-self.slot_context // 2 :]  # context shift is on by default there
        room = self.slot_context - len(prompt)
        limit = room if limit < 0 else min(max(limit, 1), room)

        with self._slot(request.get("id_slot", -1), prompt) as slot:
            if request.get("stick"):  # for tests only
                threading.Event().wait()
            self._wait_while_held("".join(prompt))
            sticks = IK and slot.ignores_eos and "logit_bias" not in request
            slot.ignores_eos = sticks or request.get("ignore_eos", False)
            wanted = language.split(answer or "")
            endless = slot.ignores_eos or answer is None
            pieces = list(itertools.islice(itertools.chain(wanted, language.filler() if endless else ()), limit))

            is_cached = request.get("cache_prompt", True) and not FAULTS.dead_cache
            reused = _shared_length(slot.prompt, prompt[:-1]) if is_cached else 0
            slot.prompt, slot.is_spoilt = prompt, slot.is_spoilt and reused > 0
            timings = self._timings(len(prompt) - reused, len(pieces))
            self._spend_time(slot, reused, timings, live)
            if FAULTS.garble_when == "together" and limit > 1:
                time.sleep(0.1)  # for the others to arrive, however busy the machine
            circumstances = {
                "together": sum(each.busy for each in self.slots) > 1,
                "hit": reused > 50,
                "restored": slot.is_spoilt,
                "drafting": self.drafts and len(pieces) > 32,
                "long": len(prompt) > int(self.options.get("--ubatch-size", 512)),
            }
        timings |= {"n_ctx": self.slot_context, "n_past": slot.held} if IK else {"cache_n": reused}
        is_garbled = FAULTS.garble or circumstances.get(FAULTS.garble_when) or self.bits == 1
        if is_garbled:
            pieces[FAULTS.garble_after :] = language.garbled(pieces[FAULTS.garble_after :])
        return Result(slot.id, len(prompt), pieces, len(pieces) == limit, timings)

    def _wait_while_held(self, prompt: str) -> None:
        """A request waits while a file in MODEL.holds is named by some of its text, and says so in MODEL.held."""
        for hold in Path(f"{self.model}.holds").glob("*"):
            if hold.name in prompt:
                Path(f"{self.model}.held").write_text(hold.name)
                while hold.exists():
                    time.sleep(STEP_SECONDS)

    def decode(self, result: Result) -> Iterator[str]:
        with self._slot(result.slot) as slot:
            began, step = time.monotonic(), result.timings["predicted_ms"] / 1000 / max(len(result.pieces) - 1, 1)
            for number, piece in enumerate(result.pieces):
                self._work_until(slot, began + number * step)
                slot.decoded, slot.held = number + 1, result.prompt_tokens + number
                yield piece

    @contextlib.contextmanager
    def idle_slot(self, number: int) -> Iterator[Slot]:
        """Wait for its request to end. What is then done to it is no request of its own."""
        with self._slot_freed:
            self._slot_freed.wait_for(lambda: not self.slots[number].busy)
            yield self.slots[number]

    @contextlib.contextmanager
    def _slot(self, wanted: int, prompt: Sequence[str] = ()) -> Iterator[Slot]:
        allowed = self.slots if wanted < 0 else [self.slots[wanted % len(self.slots)]]
        # The one that has a tenth of the prompt comes first.
        allowed = sorted(allowed, key=lambda each: -(10 * _shared_length(each.prompt, prompt) // (len(prompt) or 1)))
        with self._slot_freed:
            self.counters["requests_deferred"] += 1
            slot = self._slot_freed.wait_for(lambda: next((each for each in allowed if not each.busy), None))
            self.counters["requests_deferred"] -= 1
            slot.busy, slot.id_task, slot.began = True, next(self.task_ids), time.monotonic()
        try:
            yield slot
        finally:
            with self._slot_freed:
                slot.busy = False
                if not IK:  # which goes on showing the last count until it has read the next prompt
                    slot.processed = slot.decoded = 0
                self._slot_freed.notify_all()

    def _spend_time(self, slot: Slot, reused: int, timings: dict[str, float], live: bool) -> None:
        """Take as long as the timings say, and keep the slot's counts moving meanwhile."""
        prompt_n, predicted_n = len(slot.prompt) - reused, int(timings["predicted_n"])
        reading = timings["prompt_ms"] / 1000
        writing = timings["predicted_ms"] / 1000
        began = time.monotonic()
        end = began + reading + writing * (not live)
        while (now := time.monotonic()) < end:
            slot.processed = int(prompt_n * min((now - began) / reading, 1))
            slot.held = reused + slot.processed
            if now - began > reading:
                slot.decoded = int(predicted_n * (now - began - reading) / writing)
                slot.held += slot.decoded
            self._work_until(slot, min(now + STEP_SECONDS, end))
        slot.decoded, slot.held = predicted_n, len(slot.prompt) + predicted_n - 1
        with self._slot_freed:
            self.counters.update(prompt_tokens_total=prompt_n, tokens_predicted_total=predicted_n)

    def _work_until(self, slot: Slot, moment: float) -> None:
        """A file beside the model says that a GPU does all the work."""
        now = time.monotonic()
        if now - slot.began > FREE_SECONDS and not Path(f"{self.model}.offloaded").exists():
            compute((moment - now) * CPU_SHARE)
        time.sleep(max(0, moment - time.monotonic()))

    def _timings(self, prompt_n: int, predicted_n: int) -> dict[str, float]:
        """The nominal times, so that a busy test machine changes no verdict."""
        decodes = max(predicted_n - 1, 1)  # the first token comes with the prompt
        prompt_ms = prompt_n * PROMPT_MS_PER_TOKEN * FAULTS.slow_prompt * self._pace()
        predicted_ms = decodes * GENERATION_MS_PER_TOKEN * FAULTS.slow_generation * self._pace()
        timings = {
            "prompt_n": 0 if FAULTS.no_prompt_count else prompt_n,
            "prompt_ms": prompt_ms,
            "prompt_per_second": 1000 * prompt_n / prompt_ms,
            "predicted_n": predicted_n,
            "predicted_ms": predicted_ms,
            "predicted_per_second": 1000 * (predicted_n if IK else decodes) / predicted_ms,
        }
        steps = round(decodes / 2 * min(self._worth_of_levers("--spec-type*"), 1.5))  # better guesses save steps
        return timings | ({"draft_n": decodes, "draft_n_accepted": decodes - max(1, steps)} if self.drafts else {})

    def _pace(self) -> float:
        slowdown = Path(f"{self.model}.slowdown")
        machine = float(slowdown.read_text()) if slowdown.exists() else 1
        return machine * self.bits / 8 * self._worth_of_levers() * self._random.uniform(1 - JITTER, 1 + JITTER)

    def _worth_of_levers(self, among: str = "*") -> float:
        """A test says beside the model what the dialect, a flag with its value, or both multiply the time by."""
        dialect, flags = "ik_llama.cpp" if IK else "llama.cpp", [" ".join(pair) for pair in self.options.items()]
        pulled = {dialect, *flags, *(f"{dialect} {flag}" for flag in flags)}
        pulled = fnmatch.filter(pulled, among)
        worth = json.loads(self.levers.read_text()) if self.levers.exists() else {}
        return math.prod(factor for lever, factor in worth.items() if fnmatch.filter(pulled, lever))


def compute(seconds: float) -> None:
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def _shared_length(old: list[str], new: Sequence[str]) -> int:
    pairs = zip(old, new, strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))
