"""Timing a streamed chat request on any OpenAI-compatible server, by the client's clock."""

import http.client
import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from ..store.codec import fingerprint
from .client import ANSWER_TIMEOUT, MALFORMED, BadAnswer, Client, KeyRefused, NoAnswer, send_request
from .work import Question, Timing

ANSWER_FIELDS = ("content", "tool_calls")  # of a streamed delta
THOUGHT_FIELDS = ("reasoning_content", "reasoning")
STREAMING = {"stream": True, "stream_options": {"include_usage": True}}
LISTING_TIMEOUT = 10
QUOTED_CHARACTERS = 300


class TooSlow(Exception):
    """An answer took longer than the caller would wait."""


@dataclass(frozen=True)
class Endpoint:
    url: str  # up to and including /v1
    model: str = ""
    key: str | None = field(default=None, repr=False)
    clock: Callable[[], float] = field(default=time.perf_counter, repr=False)

    @staticmethod
    def of(client: Client) -> "Endpoint":
        address = f"[{client.address}]" if ":" in client.address else client.address
        return Endpoint(f"http://{address}:{client.port}/v1", key=client.key)

    def models(self) -> list[str]:
        """List the names of the models that it serves."""
        with self._request("/models") as response:
            models = json.load(response)["data"] or ()
            return [str(model["id"]) for model in models]

    def time(self, question: Question, patience: float = math.inf) -> Timing:
        """Ask a question and time the answer. Raise `TooSlow` after `patience` seconds."""
        timing, _ = self.ask(question, patience)
        return timing

    def answer(self, question: Question) -> str:
        _, text = self.ask(question)
        return text

    def time_together(
        self, questions: Sequence[Question], patience: float = math.inf
    ) -> list[Timing]:
        """Ask all the questions at once, and time each answer."""
        if len(questions) == 1:  # with no thread, which an alarm would have to wait for
            return [self.time(questions[0], patience)]
        with ThreadPoolExecutor(len(questions)) as clients:
            return list(clients.map(partial(self.time, patience=patience), questions))

    def ask(self, question: Question, patience: float = math.inf) -> tuple[Timing, str]:
        body = {**question.body, **STREAMING, "model": self.model}
        stream = _Stream()
        began = self.clock()
        with self._request("/chat/completions", body) as response:
            for event in _events(response):
                elapsed = self.clock() - began
                if elapsed > patience:
                    raise TooSlow
                stream.add(event, elapsed)
            total = self.clock() - began
            return stream.timing(question, total), stream.answer

    @contextmanager
    def _request(self, path: str, body: Any = None) -> Iterator[http.client.HTTPResponse]:
        """Send a request. Faults in it, or in reading it, become `NoAnswer` or `BadAnswer`.

        It uses no proxy and follows no redirect, so the key goes to this server alone.
        """
        url = urlsplit(self.url + path)
        secure = url.scheme == "https"
        connect = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        timeout = ANSWER_TIMEOUT if body else LISTING_TIMEOUT
        try:
            with closing(connect(url.netloc, timeout=timeout)) as connection:
                response = send_request(connection, url.path, body, self.key)
                if response.status == HTTPStatus.UNAUTHORIZED:
                    raise KeyRefused(f"{url.path} refused the API key, or needs one")
                if response.status != HTTPStatus.OK:
                    text = response.read(QUOTED_CHARACTERS).decode(errors="replace")
                    raise BadAnswer(f"{url.path} answered {response.status}: {text}")
                yield response
        except (OSError, http.client.HTTPException) as error:
            raise NoAnswer(f"{url.path} got no answer ({error})") from error
        except MALFORMED as error:
            raise BadAnswer(
                f"{url.path} gave a malformed answer ({type(error).__name__})"
            ) from None


@dataclass
class _Stream:
    """What has arrived so far of a streamed answer."""

    answer: str = ""
    has_thought: bool = False
    arrivals: list[float] = field(default_factory=list)  # seconds to each piece of the text
    counts: dict[str, Any] = field(default_factory=dict)  # the server's usage and timings
    finished: bool = False

    def add(self, event: Any, elapsed: float) -> None:
        for choice in event.get("choices") or ():
            piece = "".join(_text_of(choice["delta"].get(name)) for name in ANSWER_FIELDS)
            thought = "".join(_text_of(choice["delta"].get(name)) for name in THOUGHT_FIELDS)
            if piece or thought:
                self.arrivals.append(elapsed)
            self.answer += piece
            self.has_thought = self.has_thought or bool(thought.strip())
            if choice.get("finish_reason"):
                self.finished = True
        self.counts |= event.get("usage") or {}
        self.counts |= event.get("timings") or {}

    def timing(self, question: Question, total: float) -> Timing:
        """Sum up an answer that ended after `total` seconds."""
        if not self.finished:
            raise BadAnswer("its answer was not a stream, or broke off")
        counts = self.counts
        details = counts.get("prompt_tokens_details") or {}
        cached = details.get("cached_tokens")
        read = counts.get("prompt_n") or counts.get("prompt_tokens", 0) - (cached or 0)
        counted = counts.get("completion_tokens") or counts.get("predicted_n")
        tokens = int(counted or len(self.arrivals))
        return Timing(
            first=self.arrivals[0] if self.arrivals else total,
            total=total,
            prompt_tokens=int(read),
            tokens=tokens,
            right=question.is_answered_by(self.answer),
            cut=tokens >= question.body["max_tokens"],
            streamed=len(self.arrivals) > 1,
            thought=self.has_thought,
            counts_cached=bool(counts.get("prompt_n")) or cached is not None,
            digest=fingerprint(self.answer.strip()),
            drafted=int(counts.get("draft_n", 0)),
            accepted=int(counts.get("draft_n_accepted", 0)),
        )


def _events(response: http.client.HTTPResponse) -> Iterator[Any]:
    """Yield each server-sent event as it arrives. Raise `BadAnswer` at one that is an error."""
    for line in response:
        kind, _, data = line.partition(b":")
        if kind not in (b"data", b"error") or data.strip() == b"[DONE]":
            continue
        event = json.loads(data)
        if kind == b"error" or event.get("error"):
            text = data.decode(errors="replace").strip()
            raise BadAnswer(f"it answered with an error: {text[:QUOTED_CHARACTERS]}")
        yield event


def _text_of(value: Any) -> str:
    """Return the text in one field of a delta, which is text, None or a list of tool calls."""
    if not isinstance(value, list):
        return value or ""
    text = ""
    for call in value:
        text += call["function"].get("name") or ""
        text += call["function"].get("arguments") or ""
    return text
