"""A llama-server's HTTP API, as far as both engines share it."""

import http.client
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from ..errors import Failure
from ..spec import Kind
from .phases import PHASES, Phase
from .slots import Slot

ANSWER_TIMEOUT = 900
SLOT_ACTION_TIMEOUT = 2
START_OF_A_BATCH = 0.02  # seconds
PROMPT_ANSWER = 0.1
USUAL_CONTEXT = 4096
QUOTED_CHARACTERS = 200
ANCHORING_PASSES = 2  # the first empties the cache, so that the second gets its lowest cells
USER_AGENT = "llamawright"  # by which the door leaves our own requests out of its sample
NOT_UTF8 = "json.exception.type_error.316"
# What reading an answer of the wrong shape can raise.
MALFORMED = (LookupError, TypeError, ValueError, AttributeError)
Messages = list[dict[str, Any]]
PROBES: dict[Kind, tuple[str, dict[str, Any]]] = {
    "chat": ("/completion", {"prompt": "Hi", "n_predict": 1, "cache_prompt": False}),
    "embedding": ("/v1/embeddings", {"input": ["Hi"]}),
    "reranking": ("/v1/rerank", {"query": "Hi", "documents": ["Hi"]}),
}


class NoAnswer(Failure):
    """The server is gone, or silent."""

    @property
    def timed_out(self) -> bool:
        return isinstance(self.__cause__, TimeoutError)


class BadAnswer(Failure):
    """The server answered with an error, or with something unreadable."""


class KeyRefused(BadAnswer):
    """The server wants an API key, or another one."""


class HalfACharacter(BadAnswer):
    """The model ran, but ik_llama.cpp cannot send a text that ends inside a character."""


class NotFound(BadAnswer):
    """The server has no such page."""


ERRORS: dict[int, type[BadAnswer]] = {
    HTTPStatus.UNAUTHORIZED: KeyRefused,
    HTTPStatus.NOT_FOUND: NotFound,
}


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
    batch_to_fill: int = 0  # tokens that a prompt needs to be read at the server's full speed
    # What a speed sample must say, so that nothing that the server has learnt flatters it.
    steady_drafts: dict[str, object] = field(default_factory=dict, compare=False)
    slots_to_anchor: int = 0

    @property
    def phases(self) -> tuple[Phase, ...]:
        """The phases that a request to this kind of server has."""
        return PHASES if self.kind == "chat" else ("prompt",)

    def health(self, timeout: float = 2, page: str = "/health") -> bool:
        """Whether the server says that it is ready."""
        try:
            self._send(page, timeout=timeout)
        except Failure:
            return False
        return True

    def is_open(self) -> bool | None:
        """Whether it serves a client that has no key. None if it does not say in a moment."""
        try:
            self._send("/props", timeout=1)
        except KeyRefused:
            return False
        except Failure:
            return None
        return True

    def prove(self) -> None:
        """Make the shortest real request of the server's kind, and raise if it fails."""
        if self.kind == "chat":
            with suppress(HalfACharacter):
                self.complete("Hello", tokens=2)
        else:
            self.encode("Hello")

    def probe(self, slot: int | None, timeout: float) -> None:
        """Make the cheapest request that runs the model, in that slot if one is given."""
        path, body = PROBES[self.kind]
        if slot is not None and self.kind == "chat":
            body = body | {"id_slot": slot}
        if self.slots_to_anchor:
            with suppress(BadAnswer, *MALFORMED):  # a fussy template is no fault of the server's
                body = body | {"prompt": [self._opening_token(timeout)]}
        with suppress(HalfACharacter):
            self._json(path, body, timeout)

    def anchor_slots(self, may_go_on: Callable[[], bool] = lambda: True) -> None:
        """Put the token that opens every chat at the front of the cache, once for each slot.

        ik_llama.cpp takes a slot's lowest cell for the start of its text. Where slots have reused
        each other's cells, it then thinks that the start is lost, and reads the whole prompt again.
        """
        for _ in range(ANCHORING_PASSES):
            for slot in range(self.slots_to_anchor):
                if not may_go_on():
                    return
                self.probe(slot, ANSWER_TIMEOUT)

    def _opening_token(self, timeout: float) -> int:
        chat = self.apply_template([{"role": "user", "content": "Hi"}], timeout)
        return self.tokenize(chat, timeout)[0]

    def encode(self, text: str) -> int:
        """Have an embedding or reranking model read a text, and return its count of tokens.

        Words stand in for tokens if the server does not count them.
        """
        if self.kind == "embedding":
            answer = self.embed([text])
        else:
            answer = self.rerank("What is this?", [text])
        words = len(text.split())
        try:
            return int(answer["usage"]["prompt_tokens"]) or words
        except (KeyError, TypeError):
            return words

    def vectors(self, texts: list[str]) -> list[list[float]]:
        return [row["embedding"] for row in _in_order(self.embed(texts)["data"])]

    def relevances(self, query: str, documents: list[str]) -> list[float]:
        rows = _in_order(self.rerank(query, documents)["results"])
        return [float(row["relevance_score"]) for row in rows]

    def embed(self, texts: list[str]) -> Any:
        return self._json("/v1/embeddings", {"input": texts})

    def rerank(self, query: str, documents: list[str]) -> Any:
        return self._json("/v1/rerank", {"query": query, "documents": documents})

    def complete(self, prompt: str, tokens: int, cached: bool = False, **extras: Any) -> Any:
        """Continue a text. If it is `cached`, the prompt cache is as the server has it."""
        # Never `ignore_eos`: on ik_llama.cpp it sticks to the slot, for every later client.
        body = {"prompt": prompt, "n_predict": tokens, "temperature": 0, **extras}
        if not cached:
            body["cache_prompt"] = False
        return self._json("/completion", body)

    def apply_template(self, messages: Messages, timeout: float = ANSWER_TIMEOUT) -> str:
        return str(self._json("/apply-template", {"messages": messages}, timeout)["prompt"])

    def tokenize(self, text: str, timeout: float = ANSWER_TIMEOUT) -> list[int]:
        answer = self._json("/tokenize", {"content": text, "add_special": True}, timeout)
        return list(answer["tokens"])

    def next_token(self, tokens: list[int], candidates: int) -> Any:
        """Ask for one more token, with the probabilities of the likeliest `candidates`."""
        body = {"prompt": tokens, "n_predict": 1, "n_probs": candidates, "temperature": 0}
        return self._json("/completion", body)

    def chat(self, messages: Messages, tokens: int, **extras: Any) -> Any:
        return self._json("/v1/chat/completions", _chat_body(messages, tokens, extras))

    def chat_stream(self, messages: Messages, tokens: int, **extras: Any) -> list[Any]:
        """Ask for a streamed answer, and return all of its events."""
        body = _chat_body(messages, tokens, extras | {"stream": True})
        lines = self._send("/v1/chat/completions", body).split("\n")
        events = [line.removeprefix("data:").strip() for line in lines if line.startswith("data:")]
        return [_parse(event) for event in events if event != "[DONE]"]

    def context(self) -> int:
        """Return the tokens that one request may hold, or a guess if the server does not say."""
        try:
            settings = self._json("/props")["default_generation_settings"]
            return int(settings["n_ctx"]) or USUAL_CONTEXT
        except (BadAnswer, KeyError):
            return USUAL_CONTEXT

    def slot_count(self) -> int:
        return int(self._json("/props").get("total_slots", 1))

    def has_a_chat_page(self) -> bool:
        try:
            self._send("/")
        except BadAnswer as error:
            return not isinstance(error, NotFound)  # it may only want a browser
        return True

    def slots(self, timeout: float = 5) -> list[Slot]:
        listed = self._json("/slots", timeout=timeout)
        try:
            return [Slot.of(shown) for shown in listed]
        except (AttributeError, LookupError, TypeError):
            raise BadAnswer("/slots answered with something other than slots") from None

    def act_on_a_slot(self, slot: int, action: str, file: str) -> None:
        """`save` it to the file, `restore` it from there, or `erase` it.

        ik_llama.cpp may do that and never answer. Later requests wait for it all the same.
        """
        try:
            self._json(f"/slots/{slot}?action={action}", {"filename": file}, SLOT_ACTION_TIMEOUT)
        except NoAnswer as silence:
            if not silence.timed_out:
                raise

    def activity(self, timeout: float = 5) -> Activity:
        """Ask whether any slot is at work, and on which requests."""
        try:
            slots = self.slots(timeout)
            is_reading = any(slot.may_be_reading for slot in slots) and self._lags(timeout)
        except BadAnswer:
            return Activity(busy=False, tasks=())  # started with --no-slots
        except NoAnswer as silence:
            # Slots are listed between batches, so a long prompt can keep us waiting.
            return Activity(busy=silence.timed_out, tasks=())
        busy = is_reading or any(slot.busy for slot in slots)
        return Activity(busy=busy, tasks=tuple(slot.task for slot in slots))

    def _lags(self, timeout: float) -> bool:
        """Whether a batch is running. The server answers only between two, so it is asked again."""
        time.sleep(START_OF_A_BATCH)
        began = time.monotonic()
        slots = self.slots(timeout)
        return time.monotonic() - began > PROMPT_ANSWER or any(slot.busy for slot in slots)

    def _json(self, path: str, body: Any = None, timeout: float = ANSWER_TIMEOUT) -> Any:
        return _parse(self._send(path, body, timeout))

    def _send(self, path: str, body: Any = None, timeout: float = ANSWER_TIMEOUT) -> str:
        connection = http.client.HTTPConnection(self.address, self.port, timeout=timeout)
        try:
            response = send_request(connection, path, body, self.key)
            text = response.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            raise NoAnswer(f"{path} got no answer ({error})") from error
        finally:
            connection.close()
        if response.status != HTTPStatus.OK:
            error_class = ERRORS.get(response.status, BadAnswer)
            if NOT_UTF8 in text:
                error_class = HalfACharacter
            raise error_class(f"{path} answered {response.status}: {text[:QUOTED_CHARACTERS]}")
        return text


def send_request(
    connection: http.client.HTTPConnection, path: str, body: Any, key: str | None
) -> http.client.HTTPResponse:
    """POST a body as JSON, or GET if there is none, and return the response unread."""
    headers = {"Content-Type": "application/json", "User-Agent": USER_AGENT}
    if key:
        headers["Authorization"] = f"Bearer {key}"
    if body:
        connection.request("POST", path, json.dumps(body).encode(), headers)
    else:
        connection.request("GET", path, headers=headers)
    return connection.getresponse()


def _in_order(rows: Any) -> list[Any]:
    """Sort an answer's rows into the order of the request."""
    return sorted(rows, key=lambda row: int(row["index"]))


def _chat_body(messages: Messages, tokens: int, extras: dict[str, Any]) -> dict[str, Any]:
    return {
        "messages": messages,
        "max_tokens": tokens,
        "temperature": 0,
        "cache_prompt": False,
        **extras,
    }


def _parse(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise BadAnswer(f"the answer is not JSON: {text[:QUOTED_CHARACTERS]!r}") from None
