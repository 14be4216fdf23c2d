"""Checks of the chat endpoint. The server thinks as it would for a client; the answer is judged."""

import base64
import json
import re
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

from ...measure import texts
from ...measure.client import Messages
from ...spec import UserCheck
from .check import KNOWN_ANSWERS, RIGHT, USERS, Check, Result, quoted, right_if
from .client import CheckClient, Reply

COLOURS = {"red": (255, 0, 0), "blue": (0, 0, 255)}
SHORT_ANSWER_TOKENS = 32
LONG_ANSWER_TOKENS = 96
PICTURE_SIDE = 64  # pixels
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 40}, "coastal": {"type": "boolean"}},
    "required": ["city", "coastal"],
    "additionalProperties": False,
}
TOOL = {"name": "get_weather", "description": "The weather in a city.", "parameters": SCHEMA}
PASSWORDS = ("walnut", "tulip", "walnut")  # the last is for a prompt that is restored from a cache
SHARED_WORDS = 40  # enough for `cache_reuse` to find after the password


def known(prompt: str, expect: str) -> Check:
    ask = partial(_says, f"{prompt} Be brief.", expect, SHORT_ANSWER_TOKENS)
    return Check(KNOWN_ANSWERS, f"{prompt} /{expect}/", ask)


def users(check: UserCheck) -> Check:
    """Make the user's check, whose question may need all the thought that it gets in service."""
    extras: dict[str, Any] = {"in_full": True}
    if check.reasoning is not None:
        extras["chat_template_kwargs"] = {"enable_thinking": check.reasoning}
    ask = partial(_says, check.prompt, check.expect, check.max_tokens, **extras)
    return Check(USERS, f"{check.prompt} /{check.expect}/", ask)


def thinking(reasoning: str | None) -> Check:
    question = "do not think" if reasoning == "off" else "think apart from the answer"
    return Check("reasoning", question, partial(_thinks_as_set, reasoning))


def seeing(colour: str) -> Callable[[CheckClient], Result]:
    encoded = base64.b64encode(_bitmap(colour)).decode()
    picture = {"type": "image_url", "image_url": {"url": f"data:image/bmp;base64,{encoded}"}}
    question = {"type": "text", "text": "What colour is this image?"}
    return partial(_says, [picture, question], rf"\b{colour}\b", SHORT_ANSWER_TOKENS)


def stops(check_client: CheckClient) -> Result:
    question = _asking("Answer in one word. What is the capital of France?")
    return _judged(check_client, question, LONG_ANSWER_TOKENS, lambda reply: not reply.ran_out)


def follows_a_schema(check_client: CheckClient) -> Result:
    json_format = {"type": "json_schema", "json_schema": {"name": "place", "schema": SCHEMA}}
    return _judged(
        check_client,
        _asking("Describe Lisbon as JSON."),
        LONG_ANSWER_TOKENS,
        lambda reply: _fits_schema(reply.text),
        response_format=json_format,
    )


def heeds_its_own_system(check_client: CheckClient) -> Result:
    """Ask the same under system messages that differ in one word, with the cache as it serves."""
    result = RIGHT
    for password in PASSWORDS:
        text = f"You are in a game. The password is {password}. {texts.filler(SHARED_WORDS)}."
        chat = [{"role": "system", "content": text}, *_asking("What is the password? Be brief.")]
        reply = check_client.reply(chat, SHORT_ANSWER_TOKENS, cache_prompt=True)
        said = reply.text.lower()
        if any(other in said for other in PASSWORDS if other != password):
            return Result("leaking", f"it gave another client's password: {quoted(reply.text)}")
        if password not in said:
            result = right_if(False, reply.text)
    return result


def calls_a_tool(check_client: CheckClient) -> Result:
    question = _asking("What is the weather in Lisbon?")
    return _calls(check_client, question, in_full=True)  # calls get lost after a thought


def calls_a_tool_again(check_client: CheckClient) -> Result:
    call = {"name": TOOL["name"], "arguments": json.dumps({"city": "Lisbon", "coastal": True})}
    call_id = "call00001"  # some templates insist on nine letters or digits
    calls = [{"id": call_id, "type": "function", "function": call}]
    chat = [
        *_asking("What is the weather in Lisbon, and in Rome?"),
        {"role": "assistant", "content": "", "tool_calls": calls},
        {"role": "tool", "tool_call_id": call_id, "name": TOOL["name"], "content": "Sunny."},
    ]
    return _calls(check_client, chat, cache_prompt=True)


def _calls(check_client: CheckClient, messages: Messages, **extras: Any) -> Result:
    return _judged(
        check_client,
        messages,
        LONG_ANSWER_TOKENS,
        lambda reply: reply.tool == TOOL["name"] and _fits_schema(reply.arguments),
        tools=[{"type": "function", "function": TOOL}],
        tool_choice="required",
        stream=True,
        **extras,
    )


def _asking(content: str | list[Any]) -> Messages:
    return [{"role": "user", "content": content}]


def _says(
    message: str | list[Any], expect: str, tokens: int, check_client: CheckClient, **extras: Any
) -> Result:
    def is_right(reply: Reply) -> bool:
        return bool(re.search(expect, reply.text, re.IGNORECASE))

    return _judged(check_client, _asking(message), tokens, is_right, **extras)


def _judged(
    check_client: CheckClient,
    messages: Messages,
    tokens: int,
    is_right: Callable[[Reply], bool],
    **extras: Any,
) -> Result:
    reply = check_client.reply(messages, tokens, **extras)
    said = f"{reply.tool}({reply.arguments})" if reply.tool else reply.text
    if reply.thought and not said.strip():
        return Result("wrong", "it thought, and gave no answer")
    return right_if(is_right(reply), said)


def _thinks_as_set(reasoning: str | None, check_client: CheckClient) -> Result:
    question = _asking("What is the capital of Italy?")
    reply = check_client.reply(question, SHORT_ANSWER_TOKENS, in_full=True)
    if reply.leak:
        return Result("lacking", f"its thought leaks into the answer: {quoted(reply.leak)}")
    if reasoning == "off":
        return Result("lacking", "it thinks, though `reasoning` is off") if reply.thought else RIGHT
    if not reply.thought:
        fault = f"its thought is missing, or leaks into the answer: {quoted(reply.text)}"
        return Result("lacking" if reasoning == "on" else "absent", fault)
    return RIGHT if reply.text.strip() else Result("wrong", "it thought, and gave no answer")


def _bitmap(colour: str) -> bytes:
    """Make a BMP file of a square in one colour."""
    red, green, blue = COLOURS[colour]
    pixels = bytes((blue, green, red)) * PICTURE_SIDE * PICTURE_SIDE
    # Its own size, width, height, planes and bits for each pixel.
    image_header = struct.pack("<IiiHH24x", 40, PICTURE_SIDE, PICTURE_SIDE, 1, 24)
    pixels_start = 54  # after both headers
    file_header = struct.pack("<2sI4xI", b"BM", pixels_start + len(pixels), pixels_start)
    return file_header + image_header + pixels


def _fits_schema(text: str) -> bool:
    try:
        place = json.loads(text)
    except ValueError:
        return False
    if not isinstance(place, dict):
        return False
    types = {key: type(value) for key, value in place.items()}
    return types == {"city": str, "coastal": bool}
