"""The count of requests: what the door writes down of each, and the totals. Never any text.

New lines go to one file. When that is full it replaces an older one, whose lines join the totals.
"""

import json
import sys
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..store import codec

RECENT = "requests.jsonl"
OLDER = "requests.old.jsonl"
TOTALS = "totals.jsonl"  # the time of the first request that was last added, and then the rows
LARGEST_FILE = 1 << 20
DAYS_KEPT = 400
OPENING = 64  # bytes, by which one file is told from the next: they have a request's time
NOTICEABLE = 1  # seconds
LONG_PROMPT = 256  # tokens
LONG_CONTEXT = 1024  # tokens, from which an idle machine too may write that slowly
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
    speed: float | None = None  # of generation, as the server said

    def explain(self, speed: float | None, usual_speed: float | None) -> None:
        self.speed = round(speed, 1) if speed and self.answer_tokens > 1 else None
        read = self.prompt_tokens - self.cached_tokens
        is_a_miss = read >= LONG_PROMPT and read > self.cached_tokens
        is_slowed = bool(speed and usual_speed and speed < SLOWED * usual_speed)
        is_slowed = is_slowed and self.seconds - self.queued - self.loading >= NOTICEABLE
        reasons = {
            "queued": self.queued >= NOTICEABLE,
            "loading": self.loading >= NOTICEABLE,
            "cache miss": is_a_miss and (self.first_token or 0) >= NOTICEABLE,
            "long context": is_slowed and self.prompt_tokens >= LONG_CONTEXT,
            "busy machine": is_slowed and self.prompt_tokens < LONG_CONTEXT,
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
    ledger = Ledger(folder, last, days)
    ledger.catch_up()
    return ledger.usage(days)


class Ledger:
    """What the files say. It reads each line once, so it can be asked every few seconds."""

    def __init__(self, folder: Path, last: int, days: int = DAYS_KEPT) -> None:
        """It keeps the totals of that many days."""
        self.speeds: dict[str, float] = {}  # of each model's latest answer that had one
        self._folder = folder
        self._days = days
        self._rows: Rows = {}
        # By key, and under None those of all keys.
        self._last: dict[str | None, deque[Request]] = defaultdict(lambda: deque(maxlen=last))
        self._unread: deque[bytes] = deque()
        self._opening: bytes | None = None
        self._offset = 0

    def catch_up(self, most: int = sys.maxsize) -> bool:
        """Take in at most that many new lines, and return whether those were all."""
        if not self._unread:
            self._look()
        lines = [self._unread.popleft() for _ in range(min(most, len(self._unread)))]
        requests = list(_requests_in(lines))
        _add(self._rows, requests)
        for each in requests:
            self._last[each.key].append(each)
            self._last[None].append(each)
            if each.speed:
                self.speeds[each.model] = each.speed
        return not self._unread

    def usage(self, days: int, key: str | None = None) -> Usage:
        """Add up that key's requests, or everyone's."""
        first_day = _first_of(days)
        groups: list[dict[str, list[list[int]]]] = [defaultdict(list) for _ in range(3)]
        for labels in sorted(each for each in self._rows if each[0] >= first_day):
            if key in (None, labels[1]):
                for by_label, label in zip(groups, labels, strict=True):
                    by_label[label].append(self._rows[labels])
        by_day, by_key, by_model = (
            {label: Total(*map(sum, zip(*rows, strict=True))) for label, rows in each.items()}
            for each in groups
        )
        return Usage(by_key, by_model, by_day, list(self._last.get(key, ())))

    def _look(self) -> None:
        opening = new = b""
        with suppress(FileNotFoundError), (self._folder / RECENT).open("rb") as file:
            opening = file.read(OPENING)
            file.seek(self._offset if opening == self._opening else 0)
            new = file.read()
        if opening != self._opening:
            self._rows, older = _totals_and_the_rest(self._folder, _first_of(self._days))
            self._unread.extend(older)
            self._last.clear()
            self._opening, self._offset = opening, 0
        self._unread.extend(new.splitlines())
        self._offset += len(new)


def _rotate(folder: Path) -> None:
    first_day = _first_of(DAYS_KEPT + 1)
    rows, lines = _totals_and_the_rest(folder, first_day)
    if older := list(_requests_in(lines)):
        _add(rows, older)
        kept = {labels: figures for labels, figures in rows.items() if labels[0] >= first_day}
        write_totals(folder, kept, older[0].at)
    (folder / RECENT).replace(folder / OLDER)


def write_totals(folder: Path, rows: Rows, includes: float) -> None:
    lines = [includes, *([*labels, *figures] for labels, figures in rows.items())]
    new = folder / f"{TOTALS}.new"
    new.write_text("\n".join(map(json.dumps, lines)))
    new.replace(folder / TOTALS)


def _totals_and_the_rest(folder: Path, first_day: str) -> tuple[Rows, list[bytes]]:
    """A kill within a rotation leaves an older file that the totals already include."""
    older = []
    with suppress(FileNotFoundError):
        older = (folder / OLDER).read_bytes().splitlines()
    first = next(_requests_in(older), None)
    with suppress(OSError, ValueError, LookupError, TypeError):
        includes, *lines = (folder / TOTALS).read_bytes().splitlines()
        # A row begins with its day, so a month is found in a year with no parsing.
        earliest = f'["{first_day}'.encode()
        wanted = json.loads(b"[%s]" % b",".join(line for line in lines if line >= earliest))
        rows = {(row[0], row[1], row[2]): row[3:] for row in wanted}
        return rows, [] if first and first.at == float(includes) else older
    return {}, older


def _requests_in(lines: Iterable[bytes]) -> Iterator[Request]:
    for line in lines:
        with suppress(ValueError, TypeError):
            yield Request(**json.loads(line))  # the codec would take longer than all the rest


def _add(rows: Rows, requests: Iterable[Request]) -> None:
    for each in requests:
        labels = (_day_of(each.at), each.key, each.model)
        tokens = [each.prompt_tokens, each.cached_tokens, each.answer_tokens]
        rows[labels] = _sum(rows.get(labels), [1, *tokens, int(each.outcome != "answered")])


def _sum(so_far: list[int] | None, figures: list[int]) -> list[int]:
    return [one + other for one, other in zip(so_far, figures, strict=True)] if so_far else figures


def _first_of(days: int) -> str:
    return _day_of(time.time() - (days - 1) * 86400)


def _day_of(moment: float) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(moment))
