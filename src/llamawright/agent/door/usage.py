"""The count of requests: what the door writes down of each, and the totals. Never any text.

New lines go to one file. When that is full it replaces an older one, whose lines join the totals.
"""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..store import codec

RECENT = "requests.jsonl"
OLDER = "requests.old.jsonl"
TOTALS = "totals.json"
LARGEST_FILE = 1 << 20
DAYS_KEPT = 400
NOTICEABLE = 1  # seconds
LONG_PROMPT = 256  # tokens
SLOWED = 0.6  # of the server's usual speed


@dataclass
class Request:
    at: float
    key: str = ""  # its name
    model: str = ""  # the server or remote
    outcome: str = "hung up"  # or `answered`, `cut`, a server's status, or a refusal's code
    queued: float = 0.0  # seconds, as are the next three
    loading: float = 0.0
    first_token: float | None = None  # from when it was sent on
    seconds: float = 0.0
    prompt_tokens: int = 0  # with those that were cached
    cached_tokens: int = 0
    answer_tokens: int = 0
    slow: list[str] = field(default_factory=list)  # why, if it was

    def explain(self, speed: float | None, usual_speed: float | None) -> None:
        read = self.prompt_tokens - self.cached_tokens
        is_a_miss = read >= LONG_PROMPT and read > self.cached_tokens
        is_slowed = bool(speed and usual_speed and speed < SLOWED * usual_speed)
        reasons = {
            "queued": self.queued >= NOTICEABLE,
            "loading": self.loading >= NOTICEABLE,
            "cache miss": is_a_miss and (self.first_token or 0) >= NOTICEABLE,
            "busy machine": is_slowed and self.seconds - self.queued - self.loading >= NOTICEABLE,
        }
        self.slow = [reason for reason, applies in reasons.items() if applies]


@dataclass
class Total:
    requests: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    answer_tokens: int = 0
    failed: int = 0


@dataclass
class Usage:
    keys: dict[str, Total] = field(default_factory=dict)
    models: dict[str, Total] = field(default_factory=dict)
    days: dict[str, Total] = field(default_factory=dict)
    last: list[Request] = field(default_factory=list)


Rows = dict[tuple[str, str, str], list[int]]  # a total's fields, by day, key and model


def append(folder: Path, request: Request) -> None:
    with (folder / RECENT).open("ab") as file:
        file.write(b"\n" + codec.dumps(request).encode())  # so a torn line spoils no other
        is_full = file.tell() > LARGEST_FILE
    if is_full:
        _rotate(folder)


def read(folder: Path, days: int, last: int) -> Usage:
    rows, older = _totals_and_the_rest(folder)
    requests = [*older, *_requests_in(folder / RECENT)]
    _add(rows, requests)
    first_day = _day_of(time.time() - (days - 1) * 86400)
    sums: list[dict[str, list[int]]] = [{}, {}, {}]
    for labels, figures in sorted(rows.items()):
        if labels[0] >= first_day:
            for by_label, label in zip(sums, labels, strict=True):
                by_label[label] = _sum(by_label.get(label), figures)
    by_day, by_key, by_model = ({label: Total(*each[label]) for label in each} for each in sums)
    return Usage(by_key, by_model, by_day, requests[max(0, len(requests) - last) :])


def _rotate(folder: Path) -> None:
    rows, older = _totals_and_the_rest(folder)
    if older:
        _add(rows, older)
        first_day = _day_of(time.time() - DAYS_KEPT * 86400)
        kept = [[*labels, *figures] for labels, figures in rows.items() if labels[0] >= first_day]
        new = folder / f"{TOTALS}.new"
        new.write_text(json.dumps({"includes": older[0].at, "rows": kept}))
        new.replace(folder / TOTALS)
    (folder / RECENT).replace(folder / OLDER)


def _totals_and_the_rest(folder: Path) -> tuple[Rows, list[Request]]:
    """A kill within a rotation leaves an older file that the totals already include."""
    older = _requests_in(folder / OLDER)
    with suppress(OSError, ValueError, LookupError, TypeError):
        totals = json.loads((folder / TOTALS).read_bytes())
        rows = {(day, key, model): figures for day, key, model, *figures in totals["rows"]}
        return rows, [] if older and older[0].at == totals["includes"] else older
    return {}, older


def _requests_in(path: Path) -> list[Request]:
    requests = []
    with suppress(FileNotFoundError):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError, TypeError):
                requests.append(codec.decode(Request, json.loads(line)))
    return requests


def _add(rows: Rows, requests: Iterable[Request]) -> None:
    for each in requests:
        labels = (_day_of(each.at), each.key, each.model)
        tokens = [each.prompt_tokens, each.cached_tokens, each.answer_tokens]
        rows[labels] = _sum(rows.get(labels), [1, *tokens, int(each.outcome != "answered")])


def _sum(so_far: list[int] | None, figures: list[int]) -> list[int]:
    return [one + other for one, other in zip(so_far, figures, strict=True)] if so_far else figures


def _day_of(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(moment))
