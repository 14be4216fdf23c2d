"""Counting a request's prompt, for an engine that would cut a long one in silence."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

import aiohttp

from llamawright.door import limits, routing
from llamawright.door.backend import Backend
from llamawright.door.bodies import Outgoing, Piece
from llamawright.door.json_text import Json, encode
from llamawright.door.limits import MOST_BYTES_IN_A_TOKEN, TooLong

MARKS_OF_AN_INFILL = 3  # tokens
SHAPES_THE_TEMPLATE = ("chat_template_kwargs", "tool_choice", "parallel_tool_calls")

Message = dict[str, Any]


class FarOver(Exception):
    """A prompt is too long to be worth counting."""


async def require_a_fit(backend: Backend, outgoing: Outgoing, path: str) -> None:
    """Refuse, in the words of the API at `path`, what the backend would cut."""
    limit = backend.traits.context
    cuts = backend.server and backend.server.cuts_long_prompts
    if not (limit and cuts and routing.GENERATING.fullmatch(outgoing.path)):
        return
    if limits.may_exceed(sum(map(len, outgoing.pieces())), limit):
        tokens = await tokens_in(backend, outgoing, limit)
        if tokens and tokens >= limit:
            raise TooLong(path, tokens if tokens > limit else None, limit)


async def tokens_in(backend: Backend, outgoing: Outgoing, limit: int) -> int | None:
    """Count a request's longest prompt, or give `limit` for one far over it. None if that fails."""
    most, fields = limit * MOST_BYTES_IN_A_TOKEN, outgoing.body.fields
    with suppress(aiohttp.ClientError, ValueError, LookupError, TypeError):
        try:
            match outgoing.path.removeprefix("/v1"):
                case "/messages":
                    path = "/v1/messages/count_tokens"
                    counted = await backend.read(path, outgoing.pieces(), most)
                    return int(json.loads(counted)["input_tokens"])
                case "/chat/completions":
                    return await _of_a_chat(backend, outgoing.pieces(), most)
                case "/responses":
                    return await _of_a_chat(backend, [_as_a_chat(outgoing, limit)], most)
                case "/infill":
                    keys = filter(outgoing.body.has, ("input_prefix", "input_suffix"))
                    counts = [await _of_a_prompt(backend, fields[key], most) for key in keys]
                    return sum(counts) + MARKS_OF_AN_INFILL
            prompts = _prompts_in(fields["prompt"], limit)
            return max([await _of_a_prompt(backend, each, most) async for each in prompts])
        except FarOver:
            return limit
    return None


async def _of_a_chat(backend: Backend, pieces: list[Piece], most: int) -> int:
    rendered = await backend.read("/apply-template", pieces, most)
    if len(rendered) > most:
        raise FarOver
    return await _of_a_prompt(backend, Json.object_in(rendered).members()["prompt"], most)


async def _of_a_prompt(backend: Backend, prompt: Json, most: int) -> int:
    """It is a text, or a list in which tokens and texts may be mixed."""
    if prompt.begins(b"{"):
        prompt = prompt.members()["prompt_string"]
    if prompt.size > most:
        raise FarOver
    return await backend.count(prompt)


async def _prompts_in(given: Json, limit: int) -> AsyncIterator[Json]:
    """A list is one prompt if it has a token. Of several, yield those that may be too long."""
    if not given.begins(b"["):
        yield given
        return
    for item in given.items():
        if not any(map(item.begins, (b'"', b"[", b"{"))):
            yield given
            return
        if item.size >= limit:  # its quotes stand for the tokens that the engine adds
            yield item
        await asyncio.sleep(0)  # a list may have millions


def _as_a_chat(outgoing: Outgoing, limit: int) -> Piece:
    """Write a request to /v1/responses as the chat that the engine makes of it, less its images."""
    given = {key: Json.of(value) for key, value in outgoing.defaults.items()}
    given |= {key: value for key, value in outgoing.body.fields.items() if outgoing.body.has(key)}
    room = Room(limit)
    messages = []
    if "instructions" in given:
        messages.append({"role": "system", "content": room.take(given["instructions"])})
    if given["input"].begins(b'"'):
        messages.append({"role": "user", "content": room.take(given["input"])})
    else:
        messages += _messages_in(given["input"], room)
    chat: dict[str, Any] = {key: given[key] for key in SHAPES_THE_TEMPLATE if key in given}
    if tools := list(_tools_in(given["tools"], room)) if "tools" in given else []:
        chat["tools"] = tools
    return memoryview(encode(chat | {"messages": messages}))


class Room:
    """Ends a translation that has grown far over the context, so that it takes little memory."""

    def __init__(self, limit: int) -> None:
        self._bytes_left = limit * MOST_BYTES_IN_A_TOKEN

    def take(self, value: Json) -> Json:
        self._bytes_left -= max(value.size, MOST_BYTES_IN_A_TOKEN)
        if self._bytes_left < 0:
            raise FarOver
        return value


def _messages_in(items: Json, room: Room) -> Iterator[Message]:
    thought: Message = {}  # which the engine keeps only before a call
    for item in map(Json.members, items.items()):
        earlier, thought = thought, {}
        if "role" in item:
            yield {"role": room.take(item["role"]), "content": _content(item["content"], room)}
        elif "arguments" in item:
            function = {key: room.take(item[key]) for key in ("name", "arguments")}
            call = {"id": room.take(item["call_id"]), "type": "function", "function": function}
            yield {"role": "assistant", "tool_calls": [call], **earlier}
        elif "output" in item:
            content = _content(item["output"], room)
            yield {"role": "tool", "tool_call_id": room.take(item["call_id"]), "content": content}
        else:
            thought = {"reasoning_content": _content(item["content"], room)[0]["text"]}


def _content(content: Json, room: Room) -> Any:
    if content.begins(b'"'):
        return room.take(content)
    parts = map(Json.members, content.items())
    return [{"type": "text", "text": room.take(part["text"])} for part in parts if "text" in part]


def _tools_in(tools: Json, room: Room) -> Iterator[dict[str, Any]]:
    for tool in tools.items():
        function: dict[str, Any] = room.take(tool).members()
        if function.pop("type").decoded() == "function":
            yield {"type": "function", "function": {"strict": True} | function}
