"""Whether one process of a server is loading, well, hung or answering errors."""

import time
from typing import Literal

from ..host import Host
from ..measure.client import BadAnswer, Client, KeyRefused, NoAnswer
from ..measure.slots import Slot
from ..servers import activity, serving
from ..servers.probation import is_on_probation
from ..store.state import Generation
from ..system import processes

TIMEOUT = 10
FAILURES_IN_A_ROW = 3
INTERVALS_APART = 3  # at least
CPU_BUDGET = 0.002  # of one core, for all of a host's servers
Reading = Literal["well", "unsure", "hung", "errors"]
SIGN_OF_WORK = 0.03  # of one core; answering the watch takes far less
SIGN_OF_A_REQUEST = 0.25
# A request that uses the CPU may be silent for this many times what its context takes to read.
SLOWDOWN_ALLOWED = 5
LEAST_PATIENCES_AT_WORK = 10
UNKNOWN_CONTEXT = 131072
LOADS_ALLOWED = 3
# With the first there are no slots to ask about, and with the second asking would wake the model.
HIDES_ITS_SLOTS = {"--no-slots", "--sleep-idle-seconds"}


class TokenProbe:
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
        # Unless a request names its slot, the engine first copies that slot's prompt to memory.
        self._probe(generation, spare if len(slots) > 1 else None)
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


class HealthProbe:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.was_ready = False
        self.token_probe = TokenProbe()
        now = time.monotonic()
        self._progress_at = now
        self._work_at = now
        self._looked_at = now
        self._cpu_seconds = processes.cpu_seconds(pid)
        self._marks: list[object] = []
        self._context = 0

    @property
    def seconds_without_progress(self) -> float:
        return time.monotonic() - self._progress_at

    def read(self, host: Host, generation: Generation, may_probe: bool) -> Reading:
        client = serving.client_of(generation)
        cpu_share = self._cpu_share()
        is_runnable = processes.wants_to_run(self.pid)  # asked before our own request makes it so
        answers, slots = _ask(client, generation)
        if not answers:  # which took long enough to show work that has only just begun
            cpu_share = max(cpu_share, self._cpu_share())
        self.was_ready = self.was_ready or answers
        has_moved = self._note_slots(slots or [])
        is_idle = answers and not any(slot.busy for slot in slots or [])
        # ik_llama.cpp shows a slot as idle until the last batch of a prompt.
        is_computing = is_runnable or cpu_share > SIGN_OF_A_REQUEST
        if may_probe and is_idle and slots is not None and not is_computing:
            self.token_probe.probe_if_due(host, generation, slots, self.pid)
            self._cpu_share()  # so that our own request is no sign of work
        if self.token_probe.has_failed_for_good:
            return "errors"
        now = time.monotonic()
        if has_moved or (is_idle and not self.token_probe.is_unanswered):
            self._progress_at = now
            self._work_at = now
            return "unsure" if self.token_probe.last_error else "well"
        if (
            is_runnable
            or cpu_share > SIGN_OF_WORK
            or (generation.on_gpu and activity.gpu_is_busy())
        ):
            self._work_at = now
        return "hung" if self._has_run_out_of_time(host, generation) else "unsure"

    def _cpu_share(self) -> float:
        """Return the cores that it has used, on average, since this was last asked."""
        now = time.monotonic()
        cpu_seconds = processes.cpu_seconds(self.pid)
        share = (cpu_seconds - self._cpu_seconds) / max(now - self._looked_at, 1)
        self._looked_at = now
        self._cpu_seconds = cpu_seconds
        return share

    def _note_slots(self, slots: list[Slot]) -> bool:
        """Return whether a request has begun or moved on since the last look."""
        if not slots:
            return False
        self._context = max(slot.context for slot in slots)
        earlier = self._marks
        self._marks = [(slot.busy, slot.task, slot.progress) for slot in slots]
        return self._marks != earlier

    def _has_run_out_of_time(self, host: Host, generation: Generation) -> bool:
        patience = host.spec.watch.patience
        without_work = float(patience)
        at_work = max(LEAST_PATIENCES_AT_WORK * patience, self._longest_prompt(generation))
        if not self.was_ready:  # it is loading, or a long prompt got in before our first question
            without_work = max(patience, LOADS_ALLOWED * generation.load_seconds)
            at_work = max(at_work, without_work, host.spec.gate.load_timeout)
        if time.monotonic() - self._work_at >= without_work:
            return True
        return self.seconds_without_progress >= at_work

    def _longest_prompt(self, generation: Generation) -> float:
        context = self._context or generation.settings.context or UNKNOWN_CONTEXT
        return SLOWDOWN_ALLOWED * context / generation.best_known_speeds.get("prompt", 1)


def _ask(client: Client, generation: Generation) -> tuple[bool, list[Slot] | None]:
    """Return whether the server answers, and its slots: None where we are not meant to see them."""
    if HIDES_ITS_SLOTS & set(generation.arguments):
        return client.health(), None
    try:
        return True, client.slots()
    except NoAnswer:
        return False, []
    except KeyRefused:  # the key file was edited, and a restart would lock its clients out
        return client.health(), None
    except BadAnswer:
        return client.health(), []
