"""A llama-server's HTTP API, as far as both engines share it."""

import http.client
import json
from dataclasses import dataclass, field
from typing import Any

from ..errors import Failure
from ..spec import Kind
from .phases import PHASES, Phase

ANSWER_TIMEOUT = 900
USUAL_CONTEXT = 4096


class NoAnswer(Failure):
    """The server is gone, or silent."""


class BadAnswer(Failure):
    """The server answered with an error, or with something unreadable."""


class KeyRefused(BadAnswer):
    pass


@dataclass(frozen=True)
class Activity:
    busy: bool
    tasks: tuple[object, ...]  # each slot's latest request


@dataclass(frozen=True)
class Client:
    address: str
    port: int
    key: str | None = field(default=None, repr=False)
    kind: Kind = "chat"

    @property
    def phases(self) -> tuple[Phase, ...]:
        return PHASES if self.kind == "chat" else ("prompt",)

    def health(self, timeout: float = 2) -> bool:
        try:
            self._send("/health", None, timeout)
        except Failure:
            return False
        return True

    def is_open(self) -> bool | None:
        """Whether it serves a client that has no key. None if it does not say in a moment."""
        try:
            self._send("/props", None, 1)
        except KeyRefused:
            return False
        except Failure:
            return None
        return True

    def prove(self) -> None:
        """The shortest real request of its kind."""
        self.complete("Hello", 2) if self.kind == "chat" else self.encode("Hello")

    def encode(self, text: str) -> int:
        """Have an embedding or reranking model read a text. Returns its count of tokens."""
        answer = self.embed([text]) if self.kind == "embedding" else self.rerank("What is this?", [text])
        try:
            return int(answer["usage"]["prompt_tokens"]) or len(text.split())
        except (KeyError, TypeError):
            return len(text.split())

    def embed(self, texts: list[str]) -> Any:
        return self._json("/v1/embeddings", {"input": texts})

    def rerank(self, query: str, documents: list[str]) -> Any:
        return self._json("/v1/rerank", {"query": query, "documents": documents})

    def complete(self, prompt: str, tokens: int) -> Any:
        # Never `ignore_eos`: on ik_llama.cpp it sticks to the slot, for every later client.
        body = {"prompt": prompt, "n_predict": tokens, "temperature": 0, "cache_prompt": False}
        return self._json("/completion", body)

    def tokenize(self, text: str) -> list[int]:
        return list(self._json("/tokenize", {"content": text, "add_special": True})["tokens"])

    def next_token(self, tokens: list[int], candidates: int) -> Any:
        return self._json("/completion", {"prompt": tokens, "n_predict": 1, "n_probs": candidates, "temperature": 0})

    def chat(self, message: str | list[Any], tokens: int, **extras: Any) -> Any:
        return self._json("/v1/chat/completions", _chat_body(message, tokens, extras))

    def chat_stream(self, message: str, tokens: int, **extras: Any) -> list[Any]:
        text = self._send("/v1/chat/completions", _chat_body(message, tokens, extras | {"stream": True}))
        events = [line.removeprefix("data:").strip() for line in text.split("\n") if line.startswith("data:")]
        return [_parse(event) for event in events if event != "[DONE]"]

    def context(self) -> int:
        """Tokens that one request may hold."""
        try:
            return int(self._json("/props")["default_generation_settings"]["n_ctx"]) or USUAL_CONTEXT
        except (BadAnswer, KeyError):
            return USUAL_CONTEXT

    def activity(self, timeout: float = 5) -> Activity:
        try:
            slots = self._json("/slots", timeout=timeout)
        except BadAnswer:
            return Activity(False, ())  # started with --no-slots
        except NoAnswer as silence:
            # Slots are listed between batches, so a long prompt can keep us waiting.
            return Activity(isinstance(silence.__cause__, TimeoutError), ())
        busy = any(slot.get("is_processing") or slot.get("state") for slot in slots)
        return Activity(busy, tuple(slot.get("id_task") for slot in slots))

    def _json(self, path: str, body: Any = None, timeout: float = ANSWER_TIMEOUT) -> Any:
        return _parse(self._send(path, body, timeout))

    def _send(self, path: str, body: Any, timeout: float = ANSWER_TIMEOUT) -> str:
        headers = {"Content-Type": "application/json"}
        if self.key:
            headers["Authorization"] = f"Bearer {self.key}"
        connection = http.client.HTTPConnection(self.address, self.port, timeout=timeout)
        try:
            connection.request("POST" if body else "GET", path, body and json.dumps(body).encode(), headers)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            raise NoAnswer(f"{path} got no answer ({error})") from error
        finally:
            connection.close()
        if response.status != 200:
            raise (KeyRefused if response.status == 401 else BadAnswer)(
                f"{path} answered {response.status}: {text[:200]}"
            )
        return text


def _chat_body(message: str | list[Any], tokens: int, extras: dict[str, Any]) -> dict[str, Any]:
    return {
        "messages": [{"role": "user", "content": message}],
        "max_tokens": tokens,
        "temperature": 0,
        "cache_prompt": False,
        "chat_template_kwargs": {"enable_thinking": False},
        **extras,
    }


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise BadAnswer(f"the answer is not JSON: {text[:200]!r}") from None
