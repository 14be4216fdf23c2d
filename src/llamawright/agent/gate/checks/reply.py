"""A chat answer, with its thought set apart."""

import re
from dataclasses import dataclass
from typing import Any

THOUGHT_STARTS = re.compile(r"<(seed:)?think>|<\|channel\|?>|\[THINK\]")
THOUGHT_ENDS = re.compile(
    r"</(seed:)?think>|<channel\|>|\[/THINK\]|<\|channel\|>final<\|message\|>"
)


@dataclass(frozen=True)
class Reply:
    text: str
    thought: str
    leak: str  # the content as it came, if the server left the thought in it
    tool: str  # the name and the arguments of the first call
    arguments: str
    ran_out: bool  # of tokens

    @staticmethod
    def of(answer: Any, limit: int) -> "Reply":
        # By the count, since some ik_llama.cpp trees give `stop` as the reason even at the limit.
        ran_out = answer["usage"]["completion_tokens"] >= limit
        return _joined([answer["choices"][0]["message"]], ran_out)

    @staticmethod
    def of_stream(events: list[Any], limit: int) -> "Reply":
        choices = [choice for event in events for choice in event["choices"]]
        counts = [event["timings"]["predicted_n"] for event in events if event.get("timings")]
        is_cut = any(choice.get("finish_reason") == "length" for choice in choices)
        ran_out = is_cut or max(counts, default=0) >= limit
        return _joined([choice["delta"] for choice in choices], ran_out)


def _joined(pieces: list[Any], ran_out: bool) -> Reply:
    """Put together a message that came in one piece, or in many."""
    of_first_call = []
    for piece in pieces:
        calls = piece.get("tool_calls") or ()
        of_first_call += [call["function"] for call in calls[:1] if not call.get("index")]
    content = _text_under("content", pieces)
    start = _start_of_the_answer(content)
    return Reply(
        text=content[start:],
        thought=_text_under("reasoning_content", pieces).strip() + content[:start],
        leak=content if start else "",
        tool=_text_under("name", of_first_call),
        arguments=_text_under("arguments", of_first_call),
        ran_out=ran_out,
    )


def _start_of_the_answer(content: str) -> int:
    if ends := list(THOUGHT_ENDS.finditer(content)):
        return ends[-1].end()
    return len(content) if THOUGHT_STARTS.search(content) else 0


def _text_under(key: str, pieces: list[Any]) -> str:
    return "".join(piece.get(key) or "" for piece in pieces)
