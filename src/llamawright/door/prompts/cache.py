"""When one server's slots are saved and restored: whenever that is much quicker than reading."""

import asyncio
import json
import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import aiohttp

from llamawright.agent.door.table import Saving
from llamawright.agent.door.usage import Request
from llamawright.door.prompts.files import Files, Instruction, Saved
from llamawright.door.prompts.prefixes import Prompt
from llamawright.door.prompts.slots import Slot, Slots, is_the_count_of, reuses
from llamawright.door.swap_back import is_likely
from llamawright.door.usage import Meter

# No request is lost to any of these. Its prompt is then read as usual.
MISHAPS = (aiohttp.ClientError, asyncio.TimeoutError, OSError, LookupError, TypeError, ValueError)
LEAST_GAIN = 0.25  # seconds of reading, below which nothing is written
GAIN_FOR_A_SAVE = 3  # times what the save takes
GROWTH_TO_SAVE = 0.25  # of a conversation, unless it is about to be lost
ROUNDING = 0.05  # of a prompt; digests and bytes tell its tokens no better
NEW_SHARE_TO_GUESS = 0.5  # of a prompt that has not been seen before
SHARE_THAT_PROVES_A_GUESS = 0.75
SHARE_THAT_REPLACES = 0.9
MOST_GUESSES = 3  # in a row, for one client
MOST_MISSES = 3  # likewise
MISSES_STAND_FOR = 86400  # seconds, as are the next two
LOSS_STANDS_FOR = 1800
PAUSE_AFTER_A_FAILURE = 600
RECENT_PROMPTS = 64
MOST_CLIENTS = 1024
BYTES_OF_TEXT_PER_TOKEN = 4
# A token's bytes on the disk until one save has shown them: few for the time, many for the room.
FEWEST_BYTES_PER_TOKEN = 32 << 10
MOST_BYTES_PER_TOKEN = 512 << 10
USUAL_RATE = 1e9  # bytes a second, to or from a file
SLOWEST_RATE = 1e8
SMALLEST_TO_TIME = 16 << 20
SMALLEST_TO_MOVE = 128 << 20
# Some routes report no cached tokens, but no prompt is read in this share of its usual time.
TOO_SOON_TO_HAVE_READ = 0.2
ONE_TOKEN = ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict")
NOT_REPEATED = ("stream", "stream_options", "n", "id_slot", "ignore_eos", "logit_bias")


@dataclass
class Turn:
    """A request that has been passed on, and the tokens that its server should find cached."""

    prompt: Prompt
    seconds: float = 0.0  # for which it was kept waiting here
    expected: float = 0
    restored: Saved | None = None
    counts_on_memory: bool = False


class Cache:
    def __init__(
        self, server: str, saving: Saving, slots: Slots, files: Files, count: Callable[[str], None]
    ) -> None:
        self.server = server
        self.saving = saving
        self.slots = slots
        self._files = files
        self._count = count
        self._lock = asyncio.Lock()
        self._recent: deque[Prompt] = deque(maxlen=RECENT_PROMPTS)
        self._guesses: Counter[str] = Counter()  # by client: saves that nothing has used since
        self._misses: dict[str, list[float]] = {}  # by client: when restores did not pay
        self._misses_in_memory = 0
        self._expects_losses_until = 0.0
        self._paused_until = 0.0
        self._rate = USUAL_RATE
        known = [saved for saved in files.saved if saved.identity == saving.identity]
        self._bytes_per_token = min((s.size / s.prompt.held_tokens for s in known), default=0)

    async def before(self, prompt: Prompt, instruction: Callable[[], Instruction | None]) -> Turn:
        """Put the prompt's start in a slot if a file has it, and save what that would lose."""
        turn, began = Turn(prompt), time.monotonic()
        async with self._lock:
            saved = self._recognise(prompt, instruction)
            with suppress(*MISHAPS):
                if saved or self._has_much_to_lose():
                    await self.slots.look()
                    await self._prepare(turn, saved)
            self.slots.requests_since_the_look += 1
        turn.seconds = time.monotonic() - began
        return turn

    def after(self, turn: Turn, record: Request) -> None:
        prompt = turn.prompt
        prompt.is_counted = record.outcome == "answered" and record.prompt_tokens > 0
        prompt.tokens = record.prompt_tokens or prompt.prefixes.size // BYTES_OF_TEXT_PER_TOKEN
        prompt.answer_tokens = record.answer_tokens
        self.slots.note_an_answer(prompt)
        self._recent.append(prompt)
        if prompt.is_counted and turn.expected:
            waited = (record.first_token or 0) - turn.seconds
            is_too_soon = waited < TOO_SOON_TO_HAVE_READ * self._seconds_to_read(turn.expected)
            self._confirm(turn, record.cached_tokens >= turn.expected / 2 or is_too_soon)

    async def save_while_idle(self, is_idle: Callable[[], bool]) -> None:
        """Where prompts were lately pushed out, save all now, so that no client waits for that."""
        with suppress(*MISHAPS):
            async with self._lock:
                if not is_idle() or not self._has_much_to_lose():
                    return
                await self.slots.look()
            for number in range(len(self.slots.slots)):
                async with self._lock:
                    if is_idle():
                        is_at_risk = time.monotonic() < self._expects_losses_until
                        await self._save_if_dear(self.slots.slots[number], is_at_risk)

    async def vacate_while_idle(self, is_idle: Callable[[], bool]) -> None:
        """An engine copies its one slot to memory when another prompt takes it. Have that done now.

        Otherwise the next client would wait for it.
        """
        async with self._lock:
            if is_idle() and self.slots.held and self._is_in_the_way(self.slots.held[-1]):
                with suppress(*MISHAPS):
                    await self.slots.vacate()
                    self._count("moved to memory")

    def _is_in_the_way(self, prompt: Prompt) -> bool:
        is_large = prompt.held_tokens * self._bytes_per_token >= SMALLEST_TO_MOVE
        if not is_large or len(self.slots.slots) != 1 or self._memory() < prompt.held_tokens:
            return False
        if self._is_dear(prompt, is_at_risk=True):  # only a slot can be saved before a stop
            return False
        pairs = [pair for pair in pairwise(self._recent) if pair[0].client == prompt.client]
        return is_likely(sum(not reuses(later, own) for own, later in pairs), len(pairs))

    async def save_before_a_stop(self) -> None:
        async with self._lock:
            with suppress(*MISHAPS):
                if self._has_much_to_lose():
                    self._expect_losses()
                    await self.slots.look()
                    for slot in self.slots.idle:
                        await self._save_if_dear(slot, is_at_risk=True)
            self.slots.forget()
            self._paused_until = 0

    async def read_again(self, old: Saved, instruction: Instruction) -> bool:
        """Save for this build an instruction that another had saved. Return whether it now is."""
        prompt = Prompt(old.prompt.key, old.prompt.client, instruction.prefixes)
        had = prompt.prefixes.shared_with(old.prompt.prefixes)
        for saved in self._saved_for(prompt):
            if prompt.prefixes.shared_with(saved.prompt.prefixes) >= SHARE_THAT_REPLACES * had:
                self._files.note_instruction(saved, instruction)
                return True
        with suppress(*MISHAPS):
            await self._read(prompt, instruction)
            async with self._lock:
                await self.slots.look()
                for slot in self.slots.idle:
                    if slot.prompt is prompt and (new := await self._save(slot, prompt)):
                        self._files.note_instruction(new, instruction)
                        self._count("read again")
                        return True
        return False

    async def _read(self, prompt: Prompt, instruction: Instruction) -> None:
        request = json.loads(instruction.body) | dict.fromkeys(ONE_TOKEN, 1)
        request = {name: value for name, value in request.items() if name not in NOT_REPEATED}
        turn = await self.before(prompt, lambda: None)
        meter, record = Meter(), Request(time.time(), outcome="answered")
        meter.see(json.dumps(await self.slots.ask(instruction.path, request)).encode())
        meter.fill_in(record, None)
        self.after(Turn(turn.prompt), record)

    def _saved_for(self, prompt: Prompt) -> list[Saved]:
        return self._files.of(self.saving.identity, prompt.client)

    def _recognise(
        self, prompt: Prompt, instruction: Callable[[], Instruction | None]
    ) -> Saved | None:
        """Note what it shares with its client's earlier prompts, and return the best file."""
        files = self._saved_for(prompt)
        earlier = [each for each in self._recent if each.client == prompt.client]
        earlier += [saved.prompt for saved in files]
        ours = prompt.prefixes
        prompt.continues = any(ours.continues(each.prefixes) for each in earlier)
        prompt.recurring = max((each.prefixes.share_of(ours) for each in earlier), default=0)
        best = max(
            files, key=lambda s: self._gain_from(s, s.prompt.tokens_for(prompt)), default=None
        )
        if best is None or self._gain_from(best, best.prompt.tokens_for(prompt)) <= 0:
            return None
        self._files.note_use(best)
        if ours.share_of(best.prompt.prefixes) >= SHARE_THAT_PROVES_A_GUESS:
            self._guesses.pop(prompt.client, None)
        is_an_instruction = not prompt.continues and not self._files.recurs(best)
        is_long = self._seconds_to_read(best.prompt.tokens_for(prompt)) >= LEAST_GAIN
        if is_an_instruction and is_long and (request := instruction()):
            self._files.note_instruction(best, request)
        return best

    async def _prepare(self, turn: Turn, saved: Saved | None) -> None:
        prompt = turn.prompt
        slot = self.slots.chosen_for(prompt)
        if slot is None or not self.slots.has_threads_to_spare:
            return
        in_its_slot = slot.prompt.tokens_for(prompt) if slot.prompt else 0
        fetched = [each for each in self._in_memory() if reuses(prompt, each)]
        in_memory = max((each.tokens_for(prompt) for each in fetched), default=0)
        in_the_file = saved.prompt.tokens_for(prompt) if saved else 0
        surely = in_the_file * (1 - ROUNDING / 2)
        if saved and self._gain_from(saved, surely - max(in_its_slot, in_memory)) > 0:
            await self._save_before_it_is_lost(slot)
            if await self._restore(slot, saved):
                turn.expected, turn.restored = in_the_file, saved
            return
        if saved and self._gain_from(saved, surely - in_its_slot) > 0:
            turn.expected, turn.counts_on_memory = in_memory, True
        if slot.prompt and not prompt.prefixes.continues(slot.prompt.prefixes):
            goes_to_memory = self._memory() >= slot.prompt.held_tokens
            if reuses(prompt, slot.prompt) or not goes_to_memory:
                await self._save_before_it_is_lost(slot, staying=in_its_slot)

    def _confirm(self, turn: Turn, was_cached: bool) -> None:
        client = turn.prompt.client
        if turn.counts_on_memory:
            self._misses_in_memory = 0 if was_cached else self._misses_in_memory + 1
        if turn.restored is None:
            return
        self._count("restored" if was_cached else "missed")
        misses = self._misses.pop(client, [])
        if not was_cached:
            self._files.drop(turn.restored)
            _forget_the_oldest(self._misses)
            self._misses[client] = [*misses, time.monotonic()][-MOST_MISSES:]

    def _has_given_up(self, client: str) -> bool:
        misses = self._misses.get(client, [])
        return len(misses) >= MOST_MISSES and time.monotonic() - misses[-1] < MISSES_STAND_FOR

    def _memory(self) -> float:
        """Return the tokens that the engine's own cache can be trusted to keep."""
        if self._misses_in_memory >= MOST_MISSES:
            return 0
        return self.saving.cache_bytes / (self._bytes_per_token or FEWEST_BYTES_PER_TOKEN)

    def _in_memory(self) -> list[Prompt]:
        return self.slots.in_memory(self._memory())

    def _seconds_to_read(self, tokens: float) -> float:
        return tokens / self.saving.prompt_speed

    def _gain_from(self, saved: Saved, tokens: float) -> float:
        """Return the seconds gained by restoring that file, for the sake of so many tokens."""
        return self._seconds_to_read(tokens) - saved.size / self._rate - LEAST_GAIN / 10

    def _has_much_to_lose(self) -> bool:
        return any(self._is_dear(prompt, is_at_risk=True) for prompt in reversed(self.slots.held))

    def _is_dear(self, prompt: Prompt, is_at_risk: bool, staying: float = 0) -> bool:
        return any(self._pays(prompt, each) for each in self._worth(prompt, is_at_risk, staying))

    def _worth(self, prompt: Prompt, is_at_risk: bool, staying: float = 0) -> tuple[float, float]:
        """Return the tokens that a save would spare its client: those that recur, and a guess."""
        is_paused = time.monotonic() < self._paused_until or self._has_given_up(prompt.client)
        if is_paused or not prompt.is_counted or not self._pays(prompt, prompt.held_tokens):
            return 0, 0
        files = [saved for saved in self._saved_for(prompt) if not self._files.is_ageing(saved)]
        shares = [saved.prompt.prefixes.share_of(prompt.prefixes) for saved in files]
        safe = max([staying, *(prompt.tokens * share for share in shares)])
        if any(saved.prompt is prompt for saved in files):
            return 0, 0
        unsaved = prompt.tokens - safe
        may_begin_another = is_at_risk and any(saved.prompt.continues for saved in files)
        if prompt.continues or may_begin_another:
            has_grown = unsaved >= GROWTH_TO_SAVE * prompt.tokens
            return unsaved + prompt.answer_tokens if is_at_risk or has_grown else 0, 0
        is_new = unsaved >= NEW_SHARE_TO_GUESS * prompt.tokens
        may_guess = is_new and self._guesses[prompt.client] < MOST_GUESSES
        return (prompt.recurring - ROUNDING) * prompt.tokens - safe, unsaved if may_guess else 0

    def _pays(self, prompt: Prompt, tokens: float) -> bool:
        size = prompt.held_tokens * (self._bytes_per_token or FEWEST_BYTES_PER_TOKEN)
        return self._seconds_to_read(tokens) >= max(LEAST_GAIN, GAIN_FOR_A_SAVE * size / self._rate)

    def _expect_losses(self) -> None:
        self._expects_losses_until = time.monotonic() + LOSS_STANDS_FOR

    async def _save_before_it_is_lost(self, slot: Slot, staying: float = 0) -> None:
        if await self._save_if_dear(slot, True, staying):
            self._expect_losses()

    async def _save_if_dear(self, slot: Slot, is_at_risk: bool, staying: float = 0) -> bool:
        prompt = slot.prompt
        if prompt is None or not self._is_dear(prompt, is_at_risk, staying):
            return False
        recurring, _ = self._worth(prompt, is_at_risk, staying)
        if not await self._save(slot, prompt):
            return False
        if not self._pays(prompt, recurring):
            _forget_the_oldest(self._guesses)
            self._guesses[prompt.client] += 1
        return True

    async def _save(self, slot: Slot, prompt: Prompt) -> Saved | None:
        files, identity = self._files, self.saving.identity
        size = prompt.held_tokens * self._bytes_per_token
        at_most = size or min(prompt.held_tokens * MOST_BYTES_PER_TOKEN, files.most())
        if at_most > files.room() or not self.slots.has_threads_to_spare:
            return None
        began = time.monotonic()
        try:
            with files.transfer(identity) as name:
                tokens, written = await self.slots.save(slot, name)
                if not is_the_count_of(prompt, tokens):  # another request has had the slot
                    slot.prompt = None
                    return None
                new = Saved(name, self.server, identity, prompt)
                files.keep(new, written)
        except MISHAPS:
            self._paused_until = time.monotonic() + PAUSE_AFTER_A_FAILURE
            self._count("not saved")
            return None
        self._time(new, began)
        self._bytes_per_token = new.size / prompt.held_tokens
        self._count("saved")
        for old in self._saved_for(prompt):
            if old is not new and self._is_replaced(old, prompt):
                files.drop(old)
        files.make_room()
        return new

    def _is_replaced(self, old: Saved, prompt: Prompt) -> bool:
        """An instruction keeps its own file, which is quicker to restore than a conversation's."""
        is_within = prompt.prefixes.share_of(old.prompt.prefixes) >= SHARE_THAT_REPLACES
        is_within = is_within or prompt.prefixes.continues(old.prompt.prefixes)
        return is_within and (self._files.is_ageing(old) or not self._files.recurs(old))

    async def _restore(self, slot: Slot, saved: Saved) -> bool:
        others = [each for each in self.slots.idle if each is not slot and each.task >= 0]
        is_restored = await self._try_to_restore(slot, saved)
        if not is_restored and others:  # slots may share their room, and a restore makes none
            for other in others:
                await self._save_before_it_is_lost(other)
                await self.slots.erase(other)
            is_restored = await self._try_to_restore(slot, saved)
        if not is_restored:
            self._count("not restored")
            if len(self.slots.idle) == len(self.slots.slots):  # so it did not lack room
                self._files.drop(saved)
        return is_restored

    async def _try_to_restore(self, slot: Slot, saved: Saved) -> bool:
        began = time.monotonic()
        try:
            with self._files.transfer(self.saving.identity, saved) as name:
                await self.slots.restore(slot, name, replace(saved.prompt, is_counted=False))
        except aiohttp.ClientResponseError:
            return False
        self._time(saved, began)
        return True

    def _time(self, saved: Saved, began: float) -> None:
        """The rate has a floor, or one slow transfer would be the last that is ever timed."""
        if saved.size >= SMALLEST_TO_TIME:
            rate = saved.size / max(time.monotonic() - began, 1e-3)
            self._rate = max(SLOWEST_RATE, (self._rate + rate) / 2)


def _forget_the_oldest(by_client: dict[str, list[float]] | Counter[str]) -> None:
    if len(by_client) >= MOST_CLIENTS:
        del by_client[next(iter(by_client))]
