"""Timing a streamed chat request on any OpenAI-compatible server, by the client's clock."""

import http.client
import json
import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from .checks import MALFORMED
from .client import ANSWER_TIMEOUT, BadAnswer, Client, KeyRefused, NoAnswer
from .work import Question, Timing

SAID_IN = ("content", "reasoning_content", "reasoning", "tool_calls")
FIXED = {"stream": True, "stream_options": {"include_usage": True}}


class TooSlow(Exception):
    pass


@dataclass(frozen=True)
class Endpoint:
    url: str  # up to and including /v1
    model: str = ""
    key: str | None = field(default=None, repr=False)

    @staticmethod
    def of(client: Client) -> "Endpoint":
        address = f"[{client.address}]" if ":" in client.address else client.address
        return Endpoint(f"http://{address}:{client.port}/v1", key=client.key)

    def models(self) -> list[str]:
        with self._request("/models") as response:
            return [str(each["id"]) for each in json.load(response)["data"] or ()]

    def time(self, question: Question, patience: float = math.inf) -> Timing:
        body = {**question.body, **FIXED, "model": self.model}
        began, arrivals, text = time.perf_counter(), [], ""
        counts: dict[str, Any] = {}
        with self._request("/chat/completions", body) as response:
            for event in _events(response):
                if time.perf_counter() - began > patience:
                    raise TooSlow
                for choice in event.get("choices") or ():
                    if said := "".join(_text_of(choice["delta"].get(part)) for part in SAID_IN):
                        arrivals.append(time.perf_counter() - began)
                        text += said
                    counts["finish"] = choice.get("finish_reason") or counts.get("finish")
                counts |= event.get("usage") or {}
                counts |= event.get("timings") or {}
            total = time.perf_counter() - began
            if not counts.get("finish"):
                raise BadAnswer("its answer was not a stream, or broke off")
            cached = (counts.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
            tokens = int(counts.get("completion_tokens") or counts.get("predicted_n") or len(arrivals))
            return Timing(
                first=arrivals[0] if arrivals else total,
                total=total,
                prompt_tokens=int(counts.get("prompt_n") or counts.get("prompt_tokens", 0) - cached),
                tokens=tokens,
                right=question.is_answered_by(text),
                cut=tokens >= body["max_tokens"],
                streamed=len(arrivals) > 1,
            )

    def time_together(self, questions: Sequence[Question]) -> list[Timing]:
        with ThreadPoolExecutor(len(questions)) as clients:
            return list(clients.map(self.time, questions))

    @contextmanager
    def _request(self, path: str, body: Any = None) -> Iterator[http.client.HTTPResponse]:
        """No proxy and no redirect, so the key goes to this server alone."""
        url = urlsplit(self.url + path)
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {self.key}"} if self.key else {})
        try:
            with closing(kind(url.netloc, timeout=ANSWER_TIMEOUT if body else 10)) as connection:
                connection.request("POST" if body else "GET", url.path, body and json.dumps(body).encode(), headers)
                response = connection.getresponse()
                if response.status == 401:
                    raise KeyRefused(f"{url.path} refused the API key, or needs one")
                if response.status != 200:
                    said = response.read(300).decode(errors="replace")
                    raise BadAnswer(f"{url.path} answered {response.status}: {said}")
                yield response
        except (OSError, http.client.HTTPException) as error:
            raise NoAnswer(f"{url.path} got no answer ({error})") from error
        except MALFORMED as error:
            raise BadAnswer(f"{url.path} gave a malformed answer ({type(error).__name__})") from None


def _events(response: http.client.HTTPResponse) -> Iterator[Any]:
    for line in response:
        kind, _, data = line.partition(b":")
        if kind in (b"data", b"error") and data.strip() != b"[DONE]":
            event = json.loads(data)
            if kind == b"error" or event.get("error"):
                raise BadAnswer(f"it answered with an error: {data.decode(errors='replace').strip()[:300]}")
            yield event


def _text_of(part: Any) -> str:
    if isinstance(part, list):
        return "".join(call["function"].get(key) or "" for call in part for key in ("name", "arguments"))
    return part or ""
