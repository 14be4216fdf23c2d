"""A slot as `/slots` shows it, in either engine's words. No text of a request is kept."""

from dataclasses import dataclass
from typing import Any

CHARACTERS_PER_TOKEN = 4
NO_TASK = -1
WAYS_TO_END = ("stopped_eos", "stopped_word", "stopped_limit")  # which only ik_llama.cpp shows


@dataclass(frozen=True)
class Slot:
    number: int | None
    busy: bool
    task: object  # its latest request
    progress: tuple[int, int]  # tokens read, and generated
    held_tokens: int  # of the prompt that it keeps for the next request
    # Its last request ended in an error, or its client left. llama.cpp does not say, but there an
    # error empties the slot.
    was_cut_short: bool
    context: int

    @property
    def may_be_reading(self) -> bool:
        """ik_llama.cpp shows a slot as idle until its prompt's last batch, and as unfinished."""
        return self.was_cut_short and not self.busy and self.task != NO_TASK

    @staticmethod
    def of(shown: dict[str, Any]) -> "Slot":
        generating = shown.get("next_token") or {}
        if isinstance(generating, list):
            generating = generating[0]
        generated = generating.get("n_decoded", 0)
        endings = [generating[way] for way in WAYS_TO_END if way in generating]
        estimate = len(str(shown.get("prompt") or "")) // CHARACTERS_PER_TOKEN
        return Slot(
            number=shown.get("id"),
            busy=bool(shown.get("is_processing") or shown.get("state")),
            task=shown.get("id_task"),
            progress=(shown.get("n_prompt_tokens_processed", 0), generated),
            held_tokens=shown.get("n_prompt_tokens", estimate),
            was_cut_short=bool(endings) and not any(endings),
            context=shown.get("n_ctx", 0),
        )
