"""Asking an idle server for one token, which is the only way to learn that it answers errors."""

import time

from ..host import Host
from ..measure.client import BadAnswer, NoAnswer
from ..measure.slots import Slot
from ..servers import serving
from ..servers.probation import is_on_probation
from ..store.state import Generation
from ..system import processes

TIMEOUT = 10
FAILURES_IN_A_ROW = 3
INTERVALS_APART = 3  # at least
CPU_BUDGET = 0.002  # of one core, for all of a host's servers


class Prober:
    def __init__(self) -> None:
        self.last_error = ""
        self.is_unanswered = False
        self._failures = 0
        self._due_at = 0.0

    @property
    def has_failed_for_good(self) -> bool:
        return self._failures >= FAILURES_IN_A_ROW

    def probe_if_due(self, host: Host, generation: Generation, slots: list[Slot], pid: int) -> None:
        if time.monotonic() < self._due_at:
            return
        spare = _spare_slot(generation, slots)
        is_suspect = self.last_error or self.is_unanswered
        if slots and not spare and not is_suspect and not any(slot.was_cut_short for slot in slots):
            return  # its last requests went well, and their prompts are worth more than our doubt
        cpu_before = processes.cpu_seconds(pid)
        self._probe(generation, spare)
        cost = processes.cpu_seconds(pid) - cpu_before
        self._due_at = time.monotonic() + self._pause(host, cost)

    def _probe(self, generation: Generation, slot: Slot | None) -> None:
        self.is_unanswered = False
        try:
            serving.client_of(generation).probe(slot.number if slot else None, TIMEOUT)
        except (NoAnswer, BadAnswer) as error:
            if isinstance(error, NoAnswer) and error.timed_out:
                self.is_unanswered = True  # perhaps behind a client's request, so it is no error
                return
            self._failures += 1
            self.last_error = error.cause
        else:
            self._failures = 0
            self.last_error = ""

    def _pause(self, host: Host, cost: float) -> float:
        interval = host.spec.watch.interval
        # Half an interval less, since a look never comes exactly on time.
        if self.last_error or self.is_unanswered:
            return interval / 2
        affordable = cost * len(host.state.incumbents()) / CPU_BUDGET
        is_new = any(is_on_probation(host, name) for name in host.state.incumbents())
        return max(INTERVALS_APART * interval, 0 if is_new else affordable) - interval / 2


def _spare_slot(generation: Generation, slots: list[Slot]) -> Slot | None:
    """Return a slot that holds nothing that its client would miss."""
    if generation.settings.kind != "chat":
        return slots[0] if slots else None
    cheap = serving.tokens_not_missed(generation)
    spare = [slot for slot in slots if slot.held_tokens <= cheap]
    return min(spare, key=lambda slot: slot.held_tokens, default=None)
