"""From a chat request, as a client wrote it, to a question that can be timed."""

import re
from typing import Any

from .work import Question

STICKY_KEYS = ("ignore_eos", "logit_bias")  # ik_llama.cpp's slot keeps them for later clients
OUR_KEYS = ("model", "stream", "stream_options", "n", "id_slot", "expect", "prompt")
LENGTH_KEYS = ("max_tokens", "max_completion_tokens", "n_predict")
DROPPED_KEYS = (*STICKY_KEYS, *OUR_KEYS, *LENGTH_KEYS)
USUAL_LENGTH = 1024


def question_of(request: dict[str, Any], line: int = 0) -> Question:
    body = {key: value for key, value in request.items() if key not in DROPPED_KEYS}
    body["max_tokens"] = _answer_length(request)
    return Question(body, expect=request.get("expect"), line=line)


def fault_in(request: dict[str, Any]) -> str | None:
    messages = request.get("messages")
    if not isinstance(messages, list) or not messages:
        return "there is no list of `messages`, and no `prompt`"
    if not all(isinstance(message, dict) and "role" in message for message in messages):
        return "a message has no `role`"
    for key in LENGTH_KEYS:
        if not isinstance(request.get(key), int | None):
            return f"`{key}` is not a whole number"
    if request.get("expect") is not None:
        try:
            re.compile(request["expect"])
        except (re.error, TypeError, RecursionError, OverflowError):
            return "`expect` is not a regular expression"
    return None


def _answer_length(request: dict[str, Any]) -> int:
    for key in LENGTH_KEYS:
        length: int = request.get(key) or 0
        if length > 0:
            return length
    return USUAL_LENGTH
