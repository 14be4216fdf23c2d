"""What every translated request has in common."""

from typing import Any

from llamawright.door.apis import Api, Rewriting
from llamawright.door.backend import Backend
from llamawright.door.bodies import Body, Outgoing
from llamawright.door.call import Call
from llamawright.door.json_text import encode
from llamawright.door.limits import TooLong
from llamawright.door.ollama import answers
from llamawright.door.ollama.fields import Fields
from llamawright.door.ollama.options import Options

MOST_REFUSALS = 8  # of one request as too long


class Translation(Api):
    def __init__(self, call: Call, request: Fields) -> None:
        super().__init__(call)
        self.model = call.asked
        self.claim = request.keep_alive()
        self.options = Options(request)
        self.may_shorten: bool = request.scalar("truncate", bool, True)
        self.refusals: list[TooLong] = []

    @property
    def is_empty(self) -> bool:
        """Such a request only loads or unloads the model."""
        raise NotImplementedError

    def empty_answer(self, reason: str) -> dict[str, Any]:
        raise NotImplementedError

    def answering(self) -> Rewriting:
        raise NotImplementedError

    def rewriting(self, status: int) -> Rewriting:
        return self.answering() if status == 200 else Rewriting(answers.error_of)

    def sends_again(self, error: bytes, backend: Backend) -> bool:
        refusal = TooLong.told_by(error, self.call.path, backend.traits.context)
        if refusal is None:
            return False
        self.refusals.append(refusal)
        self.require_leave_to_shorten(backend, refusal.tokens)
        if len(self.refusals) >= MOST_REFUSALS:
            raise refusal
        return True

    def context_at(self, backend: Backend) -> int | None:
        """A remote's is known only once it has refused the request."""
        limits = (backend.traits.context, *(refusal.limit for refusal in self.refusals))
        return min(filter(None, limits), default=None)

    def limit_at(self, backend: Backend) -> int | None:
        context = self.context_at(backend)
        return context and min(context, self.options.context or context)

    def asks_for_more(self, backend: Backend) -> bool:
        """Whether Ollama would hold more of the request than the backend can."""
        asked = self.options.context or 0
        context = self.context_at(backend)
        return bool(context and min(asked, backend.traits.trained_context or asked) > context)

    def require_leave_to_shorten(self, backend: Backend, tokens: int | None) -> None:
        limit = self.limit_at(backend)
        if self.asks_for_more(backend):
            asked = self.options.context
            advice = f"`num_ctx` asks for {asked}. Raise the server's `context` to that, or lower "
            advice += f"`num_ctx` to {limit}, so that the request is shortened."
            raise TooLong(self.call.path, tokens, limit, advice)
        if not self.may_shorten:
            advice = "The input length exceeds the context length, and `truncate` is false."
            raise TooLong(self.call.path, tokens, limit, advice)

    def sent_as(self, backend: Backend, path: str, document: dict[str, Any]) -> Outgoing:
        data = encode({"model": self.model, **document})
        return backend.outgoing(path, Body.parse(data, "application/json"))
