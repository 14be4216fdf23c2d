"""A conversation and its tools, from Ollama's form to OpenAI's."""

import base64
import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from llamawright.agent.spec.traits import Ability
from llamawright.door.json_text import Json, Prefixed, Quoted, encode, strings_in
from llamawright.door.ollama.fields import Fields, wrong
from llamawright.door.refusals import Refusal

OPENINGS = {"png": b"\x89PNG", "gif": b"GIF8", "bmp": b"BM", "webp": b"RIFF.{4}WEBP"}
SOUNDS = {"wav": b"RIFF.{4}WAVE", "mp3": b"ID3"}
KINDS = {kind: re.compile(opening, re.DOTALL) for kind, opening in (OPENINGS | SOUNDS).items()}
TOKENS_IN_A_PICTURE = 768  # as Ollama reckons
NUMBER = re.compile(rb"\d{1,9}")
LARGEST_CONTEXT = 8 << 20  # bytes, which is more than half a million tokens
MOST_STRINGS = 40_000  # four for each of its messages
OUR_CONTEXT = 1 << 24  # opens one, and is no token of any vocabulary


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    text: Json
    images: list[Json] = field(default_factory=list)
    more: dict[str, Any] = field(default_factory=dict)  # of OpenAI's fields
    more_size: int = 0

    @property
    def size(self) -> int:
        """In bytes, with a picture as so much text."""
        return self.text.size + self.more_size + 4 * TOKENS_IN_A_PICTURE * len(self.images) + 16

    @property
    def needs(self) -> set[Ability]:
        return {"audio" if _kind_of(each) in SOUNDS else "vision" for each in self.images}

    def translated(self, with_images: bool) -> dict[str, Any]:
        content: Any = self.text
        if self.images and with_images:
            content = [*map(_part_for, self.images), {"type": "text", "text": self.text}]
        return {"role": self.role, "content": content, **self.more}


def read_messages(request: Fields) -> list[Message]:
    messages = []
    numbers = count()
    unanswered: list[tuple[str, str]] = []  # each call's id and name
    for each in request.blocks("messages"):
        role = each.scalar("role", str, "").lower()
        if not role:
            raise wrong(each.place_of("role"), "system, user, assistant or tool")
        more: dict[str, Any] = {}
        if role == "assistant":
            # Some templates want exactly nine letters and digits.
            calls = [_call(call, f"call{next(numbers):05}") for call in each.blocks("tool_calls")]
            unanswered = [(call["id"], call["function"]["name"]) for call in calls]
            more |= {"tool_calls": calls} if calls else {}
            more |= (
                {"reasoning_content": each.text("thinking")} if each.has_text("thinking") else {}
            )
        elif role == "tool":
            more = _link_to_its_call(each, unanswered)
        size = sum(each.given[key].size for key in ("tool_calls", "thinking") if key in each.given)
        messages.append(Message(role, each.text("content"), each.texts("images"), more, size))
    return messages


def read_tools(request: Fields) -> list[dict[str, Any]]:
    """The engines require parts that Ollama lets a client leave out."""
    tools = []
    for tool in request.blocks("tools"):
        function = tool.block("function")
        declared = {
            "name": _name_of(function),
            "description": function.text("description"),
            "parameters": function.given.get("parameters", {"type": "object", "properties": {}}),
        }
        tools.append({"type": "function", "function": declared})
    return tools


def written(messages: list[Message]) -> bytes:
    return bytes(encode([{"role": each.role, "content": each.text} for each in messages]))


def context_of(conversation: bytes, answer: str) -> list[int]:
    """Make generate's `context`. It holds the text itself, and so suits any backend."""
    said = encode({"role": "assistant", "content": answer})
    data = b'{"messages":%s,%s]}  ' % (conversation[:-1], said)
    starts = range(0, len(data) - 2, 3)
    return [OUR_CONTEXT, *(int.from_bytes(data[at : at + 3], "big") for at in starts)]


def messages_in(context: Json | None) -> list[Message]:
    if context is None:
        return []
    numbers = (int(found[0]) for found in NUMBER.finditer(context.data, context.start, context.end))
    first = next(numbers, None)
    if first is None:
        return []
    with suppress(OverflowError, Refusal):
        if first == OUR_CONTEXT and context.size <= LARGEST_CONTEXT:
            data = bytearray()
            for number in numbers:
                data += number.to_bytes(3, "big")
            if strings_in(data) <= MOST_STRINGS:
                return read_messages(Fields.of_a_body(data))
    raise wrong("context", "one that this door gave. Leave it out, or use /api/chat")


def _call(call: Fields, usual_id: str) -> dict[str, Any]:
    function = call.block("function")
    arguments = function.given.get("arguments", Json.of({}))
    if not arguments.begins(b"{"):
        raise wrong(function.place_of("arguments"), "a JSON object")
    translated = {"name": _name_of(function), "arguments": Quoted(arguments)}
    return {"id": call.scalar("id", str) or usual_id, "type": "function", "function": translated}


def _name_of(function: Fields) -> str:
    if name := function.scalar("name", str):
        return str(name)
    raise wrong(function.place_of("name"), "given")


def _link_to_its_call(result: Fields, unanswered: list[tuple[str, str]]) -> dict[str, str]:
    """Most clients give no id, and many no name. Results then come in the order of the calls."""
    given = (result.scalar("tool_call_id", str, ""), result.scalar("tool_name", str, ""))
    by_id = [call for call in unanswered if call[0] == given[0]]
    by_name = [call for call in unanswered if call[1] == given[1]]
    call = [*by_id, *by_name, *unanswered, given][0]
    if call in unanswered:
        unanswered.remove(call)
    return {key: value for key, value in zip(("tool_call_id", "name"), call, strict=True) if value}


def _kind_of(file: Json) -> str:
    """Ollama takes sounds among the images too."""
    with suppress(ValueError):
        if start := base64.b64decode(file.head(48).decoded()[:16], validate=True):
            return next((kind for kind in KINDS if KINDS[kind].match(start)), "jpeg")
    raise wrong("images", "a list of files in base64")


def _part_for(file: Json) -> dict[str, Any]:
    kind = _kind_of(file)
    if kind in SOUNDS:
        return {"type": "input_audio", "input_audio": {"data": file, "format": kind}}
    return {"type": "image_url", "image_url": {"url": Prefixed(f"data:image/{kind};base64,", file)}}
