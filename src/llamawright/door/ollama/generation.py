"""`/api/chat` and `/api/generate`."""

import math
from functools import partial
from typing import Any

from aiohttp import web

from llamawright.agent.door.table import Route
from llamawright.door import counting, limits
from llamawright.door.apis import Rewriting
from llamawright.door.backend import Backend
from llamawright.door.bodies import Outgoing
from llamawright.door.call import Call
from llamawright.door.json_text import Json
from llamawright.door.limits import MOST_BYTES_IN_A_TOKEN, TooLong
from llamawright.door.ollama import answers, messages, shortening
from llamawright.door.ollama.fields import Fields
from llamawright.door.ollama.messages import TOKENS_IN_A_PICTURE, Message
from llamawright.door.ollama.translation import Translation
from llamawright.door.refusals import Refusal

CHAT = "/v1/chat/completions"
RAW = "/v1/completions"
INSERT = "/infill"
# Ollama forgets the start of a chat while it answers. The engines stop, so room is left first.
MOST_ROOM = 1024  # tokens, or a quarter of the context
SHRINKS_TO = 0.6  # of its size, where a backend refuses a chat and gives no figures


class Generation(Translation):
    def __init__(self, call: Call, request: Fields) -> None:
        super().__init__(call, request)
        self._is_a_chat = call.path == "/api/chat"
        self._streams: bool = request.scalar("stream", bool, True)
        self._path = CHAT
        self._tools: list[dict[str, Any]] = []
        self._suffix = request.text("suffix")
        if self._is_a_chat:
            self._messages = messages.read_messages(request)
            self._tools = messages.read_tools(request)
        else:
            self._messages = self._read_the_prompt(request)
        self._tools_size = request.given["tools"].size if self._tools else 0
        self._sent = self._messages
        self._most_bytes = math.inf
        self._answer = answers.Answer(self.model, self._is_a_chat, call.record, call.began)

    def _read_the_prompt(self, request: Fields) -> list[Message]:
        if request.has_text("template"):
            message = "A request cannot bring a `template`. Fill it in, and send it with `raw`."
            raise Refusal("bad_request", message)
        if not request.has_text("prompt"):
            return []
        prompt = Message("user", request.text("prompt"), request.texts("images"))
        earlier = messages.messages_in(request.given.get("context"))
        if request.scalar("raw", bool):
            if earlier or prompt.images or request.has_text("system"):
                raise Refusal("bad_request", "`raw` takes no `system`, `context` or `images`.")
            self._path = RAW
        elif request.has_text("suffix"):
            if prompt.images:
                raise Refusal("bad_request", "`suffix` takes no `images`.")
            self._path, earlier = INSERT, []
        elif request.has_text("system"):
            turns = [each for each in earlier if each.role != "system"]
            earlier = [Message("system", request.text("system")), *turns]
        return [*earlier, prompt]

    @property
    def is_empty(self) -> bool:
        return not self._messages

    def empty_answer(self, reason: str) -> dict[str, Any]:
        return self._answer.empty(reason)

    def able(self, routes: list[Route]) -> list[Route]:
        verb = "chat" if self._is_a_chat else "generate"
        routes = limits.able_to("completion", routes, self.model, verb)
        if self._tools:
            routes = limits.able_to("tools", routes, self.model)
        if self.options.think:
            routes = limits.able_to("thinking", routes, self.model)
        if self._path == INSERT:
            routes = limits.able_to("insert", routes, self.model)
        for ability in {need for each in self._messages for need in each.needs}:
            routes = limits.able_to(ability, routes, self.model)
        return routes

    async def outgoing(self, backend: Backend) -> Outgoing | web.Response:
        if self.is_empty:
            return web.json_response(self.empty_answer("load"))
        given = self._messages
        is_instructed = given[0].role in shortening.INSTRUCTIONS or self._path != CHAT
        if backend.preset.system and not is_instructed:
            given = [Message("system", Json.of(backend.preset.system)), *given]
        self._sent = given if self._path == INSERT else await self._fitted(backend, given)
        self._answer.most_tokens = self.options.most_tokens(backend)
        self._answer.top_logprobs = self.options.top_logprobs
        if not self._is_a_chat and self._path == CHAT:
            its_own = self._sent if given is self._messages else self._sent[1:]
            self._answer.conversation = messages.written(its_own)
        outgoing = self._request(backend, self._sent, with_images=True)
        if self._path == INSERT:  # which cannot be shortened
            await counting.require_a_fit(backend, outgoing, self.call.path)
        return outgoing

    def sends_again(self, error: bytes, backend: Backend) -> bool:
        if not super().sends_again(error, backend):
            return False
        refusal = self.refusals[-1]
        if self._path == INSERT:
            raise refusal
        share = SHRINKS_TO
        if refusal.tokens and (limit := self.limit_at(backend)):
            share = min(0.9, (limit - self._room(backend, limit)) / refusal.tokens)
        self._most_bytes = share * _size_of(self._sent)
        return True

    def answering(self) -> Rewriting:
        if self._streams:
            return Rewriting(self._answer.streamed, answers.LINES, self.options.headers)
        return Rewriting(self._answer.whole, headers=self.options.headers)

    async def _fitted(self, backend: Backend, given: list[Message]) -> list[Message]:
        limit = self.limit_at(backend)
        room = self._room(backend, limit) if limit else 0
        fits = partial(self._fits, backend, room)
        kept = given
        if self.may_shorten and not self.asks_for_more(backend):
            kept = await shortening.without_old_turns(given, fits)
        tokens = await self._count(backend, kept, room=1)
        if _size_of(kept) <= self._most_bytes and not (limit and tokens and tokens >= limit):
            return kept
        tokens = None if tokens == limit else tokens
        self.require_leave_to_shorten(backend, tokens)
        most = min(self._most_bytes, (limit or math.inf) * MOST_BYTES_IN_A_TOKEN)
        if cut := await shortening.with_a_text_cut(kept, fits, int(most)):
            return cut
        advice = "The parts that must stay, such as its system prompt and tools, leave no room."
        advice += " Raise the server's `context`."
        raise TooLong(self.call.path, tokens, limit, advice)

    def _room(self, backend: Backend, limit: int) -> int:
        return min(self.options.most_tokens(backend) or MOST_ROOM, MOST_ROOM, limit // 4) or 1

    async def _fits(self, backend: Backend, room: int, chat: list[Message]) -> bool:
        if _size_of(chat) > self._most_bytes:
            return False
        tokens = await self._count(backend, chat, room)
        return not tokens or tokens + room <= (self.limit_at(backend) or math.inf)

    async def _count(self, backend: Backend, chat: list[Message], room: int) -> int | None:
        """Return None if it surely leaves that room, or if the backend cannot count."""
        limit, size = self.limit_at(backend), _size_of(chat)
        if not backend.server or not limit:
            return None
        if not limits.may_exceed(size + self._tools_size, limit - room):
            return None
        if size > limit * MOST_BYTES_IN_A_TOKEN:
            return limit
        request = self._request(backend, chat, with_images=False)
        tokens = await counting.tokens_in(backend, request, limit)
        # Most projectors take fewer, so only earlier pictures count until the engine says no.
        pictures = sum(len(each.images) for each in chat[:-1])
        return tokens and tokens + TOKENS_IN_A_PICTURE * pictures

    def _request(self, backend: Backend, chat: list[Message], with_images: bool) -> Outgoing:
        document: dict[str, Any] = {"stream": self._streams}
        if self._streams:
            document["stream_options"] = {"include_usage": True}
        if self._path == CHAT:
            document |= self.options.for_a_chat(backend)
            document["messages"] = [each.translated(with_images) for each in chat]
            document |= {"tools": self._tools} if self._tools else {}
        elif self._path == RAW:
            document |= self.options.for_a_text(backend) | {"prompt": chat[0].text}
        else:
            around = {"prompt": "", "input_prefix": chat[0].text, "input_suffix": self._suffix}
            document |= self.options.for_a_text(backend) | around
        return self.sent_as(backend, self._path, document)


def _size_of(chat: list[Message]) -> int:
    return sum(each.size for each in chat)
