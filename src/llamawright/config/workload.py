"""A workload: a built-in profile, or the user's requests in a JSON Lines file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from llamawright.agent.errors import BadInput
from llamawright.agent.measure.work import Question, Work
from llamawright.config.document import nearest
from llamawright.config.profiles import PROFILES, profile
from llamawright.config.text import read_text

LARGEST_MIB = 16
EXAMPLE = """Each line is a chat request, such as {"messages": [{"role": "user", "content": "Hi"}]}."""
# The first two would stay with ik_llama.cpp's slot for every later client; the rest are ours to set.
DROPPED = ("ignore_eos", "logit_bias", "model", "stream", "stream_options", "n", "id_slot", "expect", "prompt")
LENGTH_KEYS = ("max_tokens", "max_completion_tokens", "n_predict")
USUAL_LENGTH = 1024


def load_work(name: str, fewest: int = 1) -> Work:
    if name.lower() in PROFILES:
        return profile(name.lower())
    path = Path(name).expanduser()
    text = read_text(path, LARGEST_MIB, f"Give a JSON Lines file or a profile. {nearest(path.name, PROFILES)}")
    questions = tuple(_question(request, path, line) for line, request in _requests(text, path))
    if len(questions) < fewest:
        raise BadInput(f"{path} has {len(questions)} request(s), and {fewest} are needed.", EXAMPLE)
    return Work(path.name, questions)


def _requests(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """Each with its line. A JSON array, or objects spread over several lines, do as well as JSON Lines."""
    in_array, decoder = text.lstrip().startswith("["), json.JSONDecoder()
    between = re.compile(r"[\s,\[\]]*" if in_array else r"\s*")
    line, end = 1, 0
    while (gap := between.match(text, end)) and gap.end() < len(text):
        line += gap[0].count("\n")
        try:
            request, end = decoder.raw_decode(text, gap.end())
        except (ValueError, RecursionError) as error:
            raise BadInput(f"{path}:{line}: not JSON: {getattr(error, 'msg', 'it is too large')}.", EXAMPLE) from None
        yield line, request
        line += text.count("\n", gap.end(), end)


def _question(request: Any, path: Path, number: int) -> Question:
    """No message quotes the request, which may be private."""
    if isinstance(request, dict) and isinstance(request.get("body"), dict):  # OpenAI's batch format
        request = request["body"]
    request = {"prompt": request} if isinstance(request, str) else request
    if isinstance(request, dict) and isinstance(request.get("prompt"), str):
        request.setdefault("messages", [{"role": "user", "content": request["prompt"]}])
    if fault := _fault_in(request):
        raise BadInput(f"{path}:{number}: {fault}.", EXAMPLE)
    length = next((request[key] for key in LENGTH_KEYS if (request.get(key) or 0) > 0), USUAL_LENGTH)
    body = {key: value for key, value in request.items() if key not in (*DROPPED, *LENGTH_KEYS)}
    return Question(body | {"max_tokens": length}, request.get("expect"), number)


def _fault_in(request: Any) -> str | None:
    messages = request.get("messages") if isinstance(request, dict) else None
    if not isinstance(messages, list) or not messages:
        return "there is no list of `messages`, and no `prompt`"
    if not all(isinstance(message, dict) and "role" in message for message in messages):
        return "a message has no `role`"
    for key in LENGTH_KEYS:
        if not isinstance(request.get(key), int | None):
            return f"`{key}` is not a whole number"
    try:
        re.compile("" if request.get("expect") is None else request["expect"])
    except (re.error, TypeError, RecursionError, OverflowError):
        return "`expect` is not a regular expression"
    return None
