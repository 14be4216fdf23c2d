"""A backend's answer or error, in Ollama's form."""

import json
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

from llamawright.agent.door.usage import Request
from llamawright.door.apis import Chunks
from llamawright.door.ollama import messages
from llamawright.door.refusals import Refusal

LINES = "application/x-ndjson"
LONGEST_ERROR = 2000
LARGEST_EVENT = 16 << 20
Document = dict[str, Any]


def moment(at: float) -> str:
    return datetime.fromtimestamp(at, timezone.utc).isoformat().replace("+00:00", "Z")


def nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)


def line_of(document: Document) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode() + b"\n"


async def error_of(chunks: Chunks) -> Chunks:
    text = b""
    async for chunk in chunks:
        text = (text + chunk)[: 8 * LONGEST_ERROR]
    message = text.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        message = _message_in(json.loads(text))
    yield line_of({"error": message[:LONGEST_ERROR] or "The model's server gave no reason."})


def _message_in(error: Any) -> str:
    while isinstance(error, dict) and (inner := error.get("error") or error.get("message")):
        error = inner
    return str(error)


@dataclass
class Answer:
    """The answer to one chat or generate request."""

    model: str  # as the client wrote it
    is_a_chat: bool
    record: Request
    began: float
    most_tokens: int | None = None
    top_logprobs: int = 0
    conversation: bytes | None = None  # of which generate's `context` is made
    _said: list[str] = field(default_factory=list)
    _calls: dict[int, dict[str, str]] = field(default_factory=dict)
    _counts: Document = field(default_factory=dict)
    _reason: str = ""
    _events: int = 0
    _first_token_at: float = 0.0

    def empty(self, reason: str) -> Document:
        return self._document({}) | {"done": True, "done_reason": reason}

    async def streamed(self, chunks: Chunks) -> Chunks:
        has_begun = False
        try:
            async for events in _events_in(chunks):
                lines = [line_of(self._document(part)) for part in self._parts_of(events) if part]
                has_begun |= bool(lines)
                yield b"".join(lines)
            calls = self._tool_calls()
            ending = [self._document(calls)] if calls else []
            yield b"".join(map(line_of, [*ending, self._document({}) | self._ending()]))
        except Refusal as refusal:
            if has_begun:
                yield line_of({"error": refusal.message})
            raise

    async def whole(self, chunks: Chunks) -> Chunks:
        text = bytearray()
        async for chunk in chunks:
            text += chunk
            if len(text) > LARGEST_EVENT:
                raise _malformed()
        (part,) = self._parts_of([bytes(text)])
        yield line_of(self._document(part | self._tool_calls()) | self._ending())

    def _parts_of(self, events: list[bytes]) -> Iterator[Document]:
        for event in events:
            try:
                yield self._take(json.loads(event))
            except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
                raise _malformed() from None

    def _take(self, event: Document) -> Document:
        """Note what an event adds, and return what the client is to get at once."""
        if event.get("error"):
            raise Refusal("model_failed", _message_in(event)[:LONGEST_ERROR])
        self._counts |= {**(event.get("usage") or {}), **(event.get("timings") or {})}
        if "choices" in event:
            choice = event["choices"][0] if event["choices"] else {}
        else:  # the engines' own form, of /infill
            is_cut = event.get("stop_type") == "limit" or event.get("stopped_limit")
            reason = event.get("stop") and ("length" if is_cut else "stop")
            choice = {"text": event["content"], "finish_reason": reason}
        self._reason = choice.get("finish_reason") or self._reason
        delta = choice.get("delta") or choice.get("message") or {}
        for number, piece in enumerate(delta.get("tool_calls") or ()):
            empty = {"id": "", "name": "", "arguments": ""}
            call = self._calls.setdefault(piece.get("index", number), empty)
            call["id"] = piece.get("id") or call["id"]
            for key in ("name", "arguments"):
                call[key] += piece.get("function", {}).get(key) or ""
        part: Document = {
            "content": delta.get("content") or choice.get("text"),
            "thinking": delta.get("reasoning_content") or delta.get("reasoning"),
            "logprobs": list(
                map(self._logprob, (choice.get("logprobs") or {}).get("content") or ())
            ),
        }
        if part["content"] and self.conversation is not None:
            self._said.append(part["content"])
        if part := {key: value for key, value in part.items() if value}:
            self._events += 1
            self._first_token_at = self._first_token_at or time.monotonic()
        return part

    def _logprob(self, given: Document) -> Document:
        kept = {key: given[key] for key in ("token", "logprob", "bytes") if key in given}
        top = list(map(self._logprob, (given.get("top_logprobs") or [])[: self.top_logprobs]))
        return kept | ({"top_logprobs": top} if top else {})

    def _tool_calls(self) -> Document:
        """Ollama's clients expect each call whole."""
        calls = []
        for index, call in enumerate(self._calls.values()):
            arguments = None
            with suppress(ValueError, RecursionError):
                arguments = json.loads(call["arguments"] or "{}")
            if not isinstance(arguments, dict):
                message = "The model's tool call is not whole JSON. It may have run out of tokens."
                raise Refusal("model_failed", message)
            function = {"index": index, "name": call["name"], "arguments": arguments}
            calls.append({"id": call["id"] or f"call_{secrets.token_hex(4)}", "function": function})
        return {"tool_calls": calls} if calls else {}

    def _document(self, part: Document) -> Document:
        document: Document = {"model": self.model, "created_at": moment(time.time())}
        said = {key: value for key, value in part.items() if key != "logprobs"}
        if self.is_a_chat:
            document["message"] = {"role": "assistant", "content": ""} | said
        else:
            document |= {"response": said.pop("content", "")} | said
        if "logprobs" in part:
            document["logprobs"] = part["logprobs"]
        return document | {"done": False}

    def _ending(self) -> Document:
        if not self._reason:
            raise Refusal("model_failed", "The model's answer broke off.")
        counts, now = self._counts, time.monotonic()
        written = counts.get("completion_tokens") or counts.get("predicted_n") or self._events
        read = counts.get("prompt_tokens") or counts.get("prompt_n", 0) + counts.get("cache_n", 0)
        # ik_llama.cpp gives `stop` as the reason even at the limit.
        is_cut = self._reason == "length" or written >= (self.most_tokens or written + 1)
        # Where a remote tells no times, ours stand in.
        reading = self.record.first_token or 0
        writing = now - self._first_token_at if self._events > 1 else reading
        ending = {
            "done": True,
            "done_reason": "length" if is_cut else "stop",
            "total_duration": nanoseconds(now - self.began),
            "load_duration": nanoseconds(self.record.loading + self.record.queued) or 1,
            "prompt_eval_count": read,
            "prompt_eval_duration": nanoseconds(counts.get("prompt_ms", 0) / 1000 or reading) or 1,
            "eval_count": written,
            "eval_duration": nanoseconds(counts.get("predicted_ms", 0) / 1000 or writing) or 1,
        }
        if self.conversation is not None:
            ending["context"] = messages.context_of(self.conversation, "".join(self._said))
        return ending


async def _events_in(chunks: Chunks) -> AsyncIterator[list[bytes]]:
    rest = b""
    async for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        if len(rest) > LARGEST_EVENT:
            raise _malformed()
        events = [line[5:].strip() for line in lines if line.startswith(b"data:")]
        # Older engines mark an error as a kind of event.
        events += [b'{"error":%s}' % line[6:] for line in lines if line.startswith(b"error:")]
        yield [event for event in events if event not in (b"", b"[DONE]")]
        if b"[DONE]" in events:
            return


def _malformed() -> Refusal:
    return Refusal("model_failed", "The model's answer is not in OpenAI's form.")
