"""A workload: a built-in profile, or the user's requests in a JSON Lines file."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from llamawright.agent.errors import BadInput
from llamawright.agent.measure.profiles import PROFILES, profile
from llamawright.agent.measure.work import FEWEST_BATCHES, Question, Work, fault_in, question_of
from llamawright.agent.spec import ServerSpec
from llamawright.agent.spec.door_spec import SAMPLED
from llamawright.config import responses
from llamawright.config.document import nearest
from llamawright.config.text import read_text

NAMED_WORKLOADS = (*PROFILES, SAMPLED)  # any other is a file
LARGEST_MIB = 16
EXAMPLE = (
    """Each line is a chat request, such as {"messages": [{"role": "user", "content": "Hi"}]}."""
)
FEWEST_TO_TUNE_WITH = 8  # half to search with, and half to prove the winner on
MOST_FOR_THE_HOST = 256  # requests; no search times more


def work_to_tune_with(name: str, at_once: int = 1) -> Work:
    work = load_work(name, max(FEWEST_TO_TUNE_WITH, FEWEST_BATCHES * at_once))
    return replace(work, at_once=at_once)


def workload_files(servers: Iterable[ServerSpec]) -> dict[str, Work]:
    """The files that these servers name, by their paths, as the host is to keep them."""
    files = {}
    for server in servers:
        if server.workload and server.workload.requests not in NAMED_WORKLOADS:
            work = work_to_tune_with(server.workload.requests, server.workload.at_once)
            files[server.workload.requests] = Work(work.name, work.questions[:MOST_FOR_THE_HOST])
    return files


def load_work(name: str, fewest: int = 1) -> Work:
    """The profile or the file of that name. A file needs at least `fewest` requests."""
    if name.lower() in PROFILES:
        return profile(name.lower())
    if name.lower() == SAMPLED:
        cause = "The requests that the door keeps never leave the host, which tunes itself on them."
        raise BadInput(cause, "Name a file or a profile with --workload.")
    path = Path(name).expanduser()
    advice = f"Give a JSON Lines file or a profile. {nearest(path.name, PROFILES)}"
    text = read_text(path, LARGEST_MIB, if_absent=advice)
    questions = tuple(_question(entry, path, line) for line, entry in _entries(text, path))
    if len(questions) < fewest:
        raise BadInput(f"{path} has {len(questions)} request(s), and {fewest} are needed.", EXAMPLE)
    return Work(path.name, questions)


def _entries(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    """Yield each JSON value with its line. They may span lines, or be the items of an array."""
    in_array = text.lstrip().startswith("[")
    not_a_gap = re.compile(r"[^\s,\[\]]" if in_array else r"\S")
    decoder = json.JSONDecoder()
    line = 1
    end = 0
    while first_character := not_a_gap.search(text, end):
        start = first_character.start()
        line += text.count("\n", end, start)
        try:
            entry, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", "it is too large")
            raise BadInput(f"{path}:{line}: not JSON: {reason}.", EXAMPLE) from None
        yield line, entry
        line += text.count("\n", start, end)


def _question(entry: Any, path: Path, line: int) -> Question:
    """Check an entry and make it a question. No error quotes it, since it may be private."""
    try:
        request = _as_chat_request(entry)
        fault = fault_in(request)
    except responses.NoChatRequest as refusal:
        fault = str(refusal)
    if fault:
        raise BadInput(f"{path}:{line}: {fault}.", EXAMPLE)
    return question_of(request, line)


def _as_chat_request(entry: Any) -> dict[str, Any]:
    """The request in an entry, which may also be a bare prompt. Empty if it holds none."""
    if isinstance(entry, str):
        entry = {"prompt": entry}
    if not isinstance(entry, dict):
        return {}
    request: dict[str, Any] = entry
    if isinstance(entry.get("body"), dict):  # OpenAI's batch format
        request = {"expect": entry.get("expect")} | entry["body"]
    if responses.is_meant(request, entry.get("url")):
        return responses.as_chat_request(request)
    if isinstance(request.get("prompt"), str):
        request.setdefault("messages", [{"role": "user", "content": request["prompt"]}])
    return request
