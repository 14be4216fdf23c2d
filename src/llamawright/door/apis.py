"""What is done to a request for its API's sake, on its way to a backend and back."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from aiohttp import web

from llamawright.agent.door.table import Route
from llamawright.door import counting, limits, routing, vectors
from llamawright.door.backend import Backend
from llamawright.door.bodies import Outgoing
from llamawright.door.call import Call
from llamawright.door.claims import USUAL_CLAIM
from llamawright.door.limits import TooLong
from llamawright.door.refusals import Refusal

Chunks = AsyncIterator[bytes]


@dataclass(frozen=True)
class Rewriting:
    """It outlives the request's body, and so must hold no part of it."""

    rewrite: Callable[[Chunks], Chunks]
    content_type: str = "application/json"
    headers: dict[str, str] = field(default_factory=dict)


class Api:
    """This one does nothing, as at a server's own port."""

    claim: float = USUAL_CLAIM  # seconds for which the client wants the model to stay loaded

    def __init__(self, call: Call) -> None:
        self.call = call

    def able(self, routes: list[Route]) -> list[Route]:
        """Keep those that can answer it, or refuse it before any is loaded."""
        return routes

    async def outgoing(self, backend: Backend) -> Outgoing | web.Response:
        """Return what to send or, if it was enough to load the model, the answer."""
        return backend.outgoing(self.call.path, self.call.body)

    def sends_again(self, error: bytes, backend: Backend) -> bool:
        """Learn from a backend's error, or raise a better one."""
        return False

    def rewriting(self, status: int) -> Rewriting | None:
        return None


class Standard(Api):
    """OpenAI's, Anthropic's and the engines' own. It stops what an engine gets wrong in silence."""

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self._dimensions = _dimensions_of(call)

    def able(self, routes: list[Route]) -> list[Route]:
        call, fields = self.call, self.call.body.fields
        if routing.GENERATING.fullmatch(call.path) and "tools" in fields:
            with suppress(ValueError):  # the server says what is wrong with it
                choice = fields.get("tool_choice")
                declines = choice and choice.decoded() in ("none", {"type": "none"})
                if next(fields["tools"].items(), None) and not declines:
                    return limits.able_to("tools", routes, call.asked)
        return routes

    async def outgoing(self, backend: Backend) -> Outgoing:
        call = self.call
        if self._dimensions and 0 < backend.traits.width < self._dimensions:
            raise vectors.too_few(backend.traits.width, self._dimensions)
        outgoing = backend.outgoing(call.path, call.body)
        await counting.require_a_fit(backend, outgoing, call.path)
        return outgoing

    def sends_again(self, error: bytes, backend: Backend) -> bool:
        if too_long := TooLong.told_by(error, self.call.path, backend.traits.context):
            raise too_long
        return False

    def rewriting(self, status: int) -> Rewriting | None:
        if status == 200 and self._dimensions:
            return Rewriting(partial(_with_dimensions, self._dimensions))
        return None


def _dimensions_of(call: Call) -> int | None:
    if not routing.EMBEDDING.fullmatch(call.path) or not call.body.has("dimensions"):
        return None
    if call.path != "/v1/embeddings":
        raise Refusal("bad_request", "Only /v1/embeddings takes `dimensions`.")
    with suppress(ValueError):
        dimensions = call.body.fields["dimensions"].decoded()
        if type(dimensions) is int and dimensions > 0:
            return dimensions
    raise Refusal("bad_request", "`dimensions` must be a whole number above 0.")


async def _with_dimensions(dimensions: int, chunks: Chunks) -> Chunks:
    async for found in vectors.split(chunks):
        yield b"".join(
            before + (vector and vectors.normalised(vector, dimensions)) for before, vector in found
        )
