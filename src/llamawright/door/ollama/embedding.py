"""`/api/embed`, and the older `/api/embeddings`. A batch is one request, and is never decoded."""

import json
import re
import time
from dataclasses import dataclass
from typing import Any

from aiohttp import web

from llamawright.agent.door.table import Route
from llamawright.agent.door.usage import Request
from llamawright.agent.spec.traits import Traits
from llamawright.door import limits, vectors
from llamawright.door.apis import Chunks, Rewriting
from llamawright.door.backend import Backend
from llamawright.door.bodies import Outgoing
from llamawright.door.call import Call
from llamawright.door.json_text import Json
from llamawright.door.limits import MOST_BYTES_IN_A_TOKEN
from llamawright.door.ollama.answers import nanoseconds
from llamawright.door.ollama.fields import NO_TEXT, Fields
from llamawright.door.ollama.translation import Translation

# Counting costs a request. Until one is refused, only texts that are likely too long are counted.
USUAL_BYTES_IN_A_TOKEN = 4
INDEX = re.compile(rb'"index"\s*:\s*(\d{1,9})')
TOKENS = re.compile(rb'"prompt_tokens"\s*:\s*(\d{1,12})')


class Embedding(Translation):
    def __init__(self, call: Call, request: Fields) -> None:
        super().__init__(call, request)
        self._is_a_batch = call.path == "/api/embed"
        key = "input" if self._is_a_batch else "prompt"
        if self._is_a_batch and request.given.get(key, NO_TEXT).begins(b"["):
            self._texts = request.texts(key)
        else:
            self._texts = [request.text(key)] if request.has_text(key) else []
        self._dimensions: int | None = max(0, request.scalar("dimensions", int, 0)) or None
        self._normalises = False

    @property
    def is_empty(self) -> bool:
        return not self._texts

    def empty_answer(self, reason: str) -> dict[str, Any]:
        return {"model": self.model, "embeddings": []} if self._is_a_batch else {"embedding": []}

    def able(self, routes: list[Route]) -> list[Route]:
        return limits.able_to("embedding", routes, self.model, "embeddings")

    async def outgoing(self, backend: Backend) -> Outgoing | web.Response:
        if self.is_empty:
            return web.json_response(self.empty_answer("load"))
        if self._dimensions and 0 < backend.traits.width < self._dimensions:
            raise vectors.too_few(backend.traits.width, self._dimensions)
        texts = await self._fitted(backend)
        if self.refusals and not self.limit_at(backend):
            raise self.refusals[-1]
        document: dict[str, Any] = {"input": texts, "encoding_format": "float"}
        if backend.server:
            is_raw = not self._is_a_batch and _was_left_raw(backend.traits)
            document["embd_normalize"] = -1 if is_raw else 2
        self._normalises = bool(self._dimensions) or (self._is_a_batch and not backend.server)
        return self.sent_as(backend, "/v1/embeddings", document)

    def answering(self) -> Rewriting:
        call, count = self.call, len(self._texts)
        batch = Batch(
            self.model, call.record, call.began, count, self._dimensions, self._normalises
        )
        return Rewriting(
            batch.many if self._is_a_batch else batch.one, headers=self.options.headers
        )

    async def _fitted(self, backend: Backend) -> list[Json]:
        limit = self.limit_at(backend)
        if not limit:
            return self._texts
        is_checked_by_none = limit != self.context_at(backend)
        is_wary = bool(self.refusals) or is_checked_by_none
        longest = limit if is_wary else limit * USUAL_BYTES_IN_A_TOKEN
        # An engine that reads a text in pieces needs a token to spare.
        limit -= any(refusal.tokens == limit for refusal in self.refusals)
        marks = None
        fitted = []
        for text in self._texts:
            if text.size > longest - 2:
                marks = marks if marks is not None else await backend.tokenise(NO_TEXT) or []
                text = await self._cut(backend, text, limit, marks)
            fitted.append(text)
        return fitted

    async def _cut(self, backend: Backend, text: Json, limit: int, marks: list[int]) -> Json:
        """Keep its first tokens, and the mark that the model puts at the end of any text."""
        head = text.head(limit * MOST_BYTES_IN_A_TOKEN)
        tokens = await backend.tokenise(head)
        if tokens is None and self.refusals:
            raise self.refusals[-1]
        if tokens is None or (len(tokens) <= limit and head.size == text.size):
            return text
        self.require_leave_to_shorten(backend, len(tokens) if head.size == text.size else None)
        ending = tokens[-1:] if tokens[-1:] == marks[-1:] else []
        return Json.of(tokens[: min(limit, len(tokens)) - len(ending)] + ending)


@dataclass
class Batch:
    model: str
    record: Request
    began: float
    count: int
    dimensions: int | None
    normalises: bool
    _tokens: int = 0

    async def one(self, chunks: Chunks) -> Chunks:
        yield b'{"embedding":%s}' % b"".join([part async for part in self._vectors(chunks)])

    async def many(self, chunks: Chunks) -> Chunks:
        before = b'{"model":%s,"embeddings":[' % json.dumps(self.model).encode()
        async for part in self._vectors(chunks):
            yield before + part
            before = b","
        ending = {
            "total_duration": nanoseconds(time.monotonic() - self.began),
            "load_duration": nanoseconds(self.record.loading + self.record.queued) or 1,
            "prompt_eval_count": self._tokens,
        }
        yield b"]," + json.dumps(ending).encode()[1:]

    async def _vectors(self, chunks: Chunks) -> Chunks:
        """Ollama's answer has no numbers for them, so they must come in order."""
        seen = indices = 0
        async for found in vectors.split(chunks):
            for before, _ in found:
                for index in INDEX.findall(before):
                    if int(index) != indices:
                        raise vectors.unusable()
                    indices += 1
                if tokens := TOKENS.search(before):
                    self._tokens = int(tokens[1])
            if kept := [self._checked(vector) for _, vector in found if vector]:
                seen += len(kept)
                yield b",".join(kept)
        if seen != self.count:
            raise vectors.unusable()

    def _checked(self, vector: bytes) -> bytes:
        if not vector.startswith(b"[") or b"n" in vector:  # the engines write NaN as null
            raise vectors.unusable()
        return vectors.normalised(vector, self.dimensions) if self.normalises else vector


def _was_left_raw(traits: Traits) -> bool:
    """Ollama's older route does not normalise these, and stores of its vectors depend on that."""
    is_roberta = traits.family == "bert" and traits.tokeniser not in ("", "bert")
    return is_roberta or traits.family.startswith("nomic-bert")
