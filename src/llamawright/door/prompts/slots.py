"""What one server's process holds: the prompt in each slot, and those in its cache in memory.

The door names no slot in a request, since both engines would then pass over that cache. It asks
the server afterwards, which also shows what the agent's own requests have pushed out.
"""

import asyncio
from dataclasses import dataclass
from typing import Any

import aiohttp

from llamawright.agent.spec.door_spec import SPARE_THREADS
from llamawright.door.prompts.prefixes import Prompt

NO_TASK = -1
UNCOUNTED_TOKENS = 64  # that a slot may hold beyond an answer, such as rejected drafts
SHARE_TO_REUSE = 0.5  # of a prompt, below which the engines neither overwrite it nor fetch it back
SHARE_TO_CHOOSE = 0.1  # of a new prompt, from which they prefer the slot that has it
MOST_REMEMBERED = 64
# An answer is lost once the server has answered this many later questions. Unlike a fixed time,
# they take longer on a busy machine.
LOOKS_FOR_AN_ANSWER = 4
SECONDS_BETWEEN_LOOKS = 0.02
# While it reads a prompt, a server answers only between two batches.
PATIENCE = aiohttp.ClientTimeout(total=600, sock_connect=5)


@dataclass(eq=False)
class Slot:
    number: int
    task: int  # its latest request
    is_busy: bool
    tokens: int | None  # which ik_llama.cpp does not tell
    generated: int  # and this llama.cpp forgets
    prompt: Prompt | None = None

    @staticmethod
    def of(shown: dict[str, Any]) -> "Slot":
        generating = shown.get("next_token") or {}
        if isinstance(generating, list):
            generating = generating[0]
        return Slot(
            number=int(shown["id"]),
            task=int(shown.get("id_task", NO_TASK)),
            is_busy=bool(shown.get("is_processing") or shown.get("state")),
            tokens=shown.get("n_prompt_tokens"),
            generated=generating.get("n_decoded", 0),
        )

    def could_hold(self, prompt: Prompt) -> bool:
        if self.prompt or self.is_busy or self.task == NO_TASK or self.tokens == 0:
            return False
        if not prompt.is_counted:
            return True
        if self.tokens is None:
            return abs(self.generated - prompt.answer_tokens) <= 1
        return is_the_count_of(prompt, self.tokens)


def is_the_count_of(prompt: Prompt, tokens: int) -> bool:
    return prompt.tokens - 1 <= tokens <= prompt.held_tokens + UNCOUNTED_TOKENS


class Slots:
    def __init__(self, session: aiohttp.ClientSession, origin: str) -> None:
        self.key = ""
        self.slots: list[Slot] = []
        self.held: list[Prompt] = []  # in a slot or in memory, the latest last
        self.requests_since_the_look = 0
        self._lost_answers = 0
        self._session = session
        self.origin = origin
        self._answered: list[Prompt] = []  # since the last look

    @property
    def idle(self) -> list[Slot]:
        return [slot for slot in self.slots if not slot.is_busy]

    @property
    def has_threads_to_spare(self) -> bool:
        return self._lost_answers < SPARE_THREADS // 2

    def forget(self) -> None:
        self.slots, self.held, self._answered, self._lost_answers = [], [], [], 0

    def note_an_answer(self, prompt: Prompt) -> None:
        left = [each for each in self.held if not reuses(prompt, each)]
        self.held = [*left, prompt][-MOST_REMEMBERED:]
        self._answered = [*self._answered, prompt][-MOST_REMEMBERED:]

    async def look(self) -> None:
        """Find the slot of each prompt that was answered, and see which have lost theirs."""
        answered, count = list(self._answered), self.requests_since_the_look
        slots = [Slot.of(shown) for shown in await self.ask("/slots")]
        if max(slot.task for slot in slots) < max((s.task for s in self.slots), default=NO_TASK):
            self.slots, self.held, self._lost_answers = [], list(self._answered), 0  # a restart
        for old, slot in zip(self.slots, slots, strict=False):
            if old.task == slot.task and slot.tokens != 0 and not slot.is_busy:
                slot.prompt = old.prompt
            elif not count:  # the agent's requests may pass the cache by
                self._lose(old)
        for prompt in reversed(answered):
            if suitable := [slot for slot in slots if slot.could_hold(prompt)]:
                max(suitable, key=lambda slot: slot.task).prompt = prompt
        self.slots = slots
        self._answered = [each for each in self._answered if each not in answered]
        self.requests_since_the_look -= count

    def in_memory(self, most_tokens: float) -> list[Prompt]:
        """List those that have left their slots, and that a cache of that size still has."""
        in_slots = [slot.prompt for slot in self.slots]
        found = []
        for prompt in reversed([each for each in self.held if each not in in_slots]):
            most_tokens -= prompt.held_tokens
            if most_tokens >= 0:
                found.append(prompt)
        return found

    def chosen_for(self, prompt: Prompt) -> Slot | None:
        """Choose as the engines do: the slot that has its start, or else the least used."""

        def order(slot: Slot) -> tuple[float, bool, int]:
            share = slot.prompt.prefixes.share_of(prompt.prefixes) if slot.prompt else 0
            return -share if share > SHARE_TO_CHOOSE else 0, slot.prompt is not None, slot.task

        return min(self.idle, key=order, default=None)

    async def save(self, slot: Slot, file: str) -> tuple[int, int]:
        """Return the tokens and the bytes that it says it has written."""
        answer = await self._act(slot, "save", file) or await self._act(slot, "save", file)
        return int(answer["n_saved"]), int(answer["n_written"])

    async def restore(self, slot: Slot, file: str, prompt: Prompt) -> None:
        self._lose(slot)  # however it ends
        await self._act(slot, "restore", file)
        slot.prompt = prompt

    async def erase(self, slot: Slot) -> None:
        self._lose(slot)
        await self._act(slot, "erase")

    async def vacate(self) -> None:
        """No route moves a prompt to the cache in memory, but any other prompt does."""
        self.requests_since_the_look += 1
        await self.ask("/completion", {"prompt": "Hi", "n_predict": 1})
        await self.look()

    async def ask(self, path: str, body: object = None) -> Any:
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        if body is not None:
            headers["Content-Type"] = "application/json"
        async with self._session.request(
            "GET" if body is None else "POST",
            self.origin + path,
            json=body,
            headers=headers,
            timeout=PATIENCE,
            raise_for_status=True,
        ) as answer:
            return await answer.json(content_type=None)

    async def _act(self, slot: Slot, action: str, file: str = "") -> Any:
        """Return None if it was done, and the answer lost.

        ik_llama.cpp often loses that of a short action, and with it a thread for good.
        """
        path = f"/slots/{slot.number}?action={action}"
        asking = asyncio.create_task(self.ask(path, {"filename": file}))
        try:
            looks = 0
            while not (await asyncio.wait([asking], timeout=SECONDS_BETWEEN_LOOKS))[0]:
                if looks == LOOKS_FOR_AN_ANSWER:
                    self._lost_answers += 1
                    return None
                # It takes its tasks in order, and puts off only those for a busy slot.
                is_busy = Slot.of((await self.ask("/slots"))[slot.number]).is_busy
                looks = 0 if is_busy else looks + 1
            return asking.result()
        finally:
            asking.cancel()

    def _lose(self, slot: Slot) -> None:
        self.held = [each for each in self.held if each is not slot.prompt]
        slot.prompt = None


def reuses(prompt: Prompt, earlier: Prompt) -> bool:
    """Whether an engine reads the prompt over the earlier one, and so keeps no copy of that."""
    return earlier.tokens_for(prompt) >= SHARE_TO_REUSE * earlier.held_tokens
