"""The first token under a long instruction after a swap, an idle unload and a restart: cold, and from a saved slot."""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import get_args

import requests

from benchmarks.tuned_host import full_path
from llamawright.agent.gate.checks.check import SAVED_SLOT
from llamawright.agent.spec import CheckName
from tests.lab.controller import Controller, eventually
from tests.lab.door import ask, server_block
from tests.lab.engines import COMPILE_PATIENCE, host_ccache, repository
from tests.lab.ports import free_port

TOKENS = 2000
ANSWER_TOKENS = 12
IDLE_UNLOAD = 2  # seconds
# Seconds before each timed request. They vary, since a hypervisor may reclaim freed memory on a timer.
PAUSES = (1, 2, 3, 4, 5)
ROOMS = ("kitchen", "hall", "study", "garage", "attic", "porch", "cellar")
THINGS = ("lamp", "heater", "fan", "blind", "speaker")
FIRST = "Which room has device 3?"  # with which the instruction is saved
QUESTIONS = ("What is the capital of France?", "Which room has device 12?", "What kind of thing is device 8?")


@dataclass(frozen=True)
class Answer:
    first_token: float
    text: str
    read_tokens: int


@contextmanager
def house(folder: Path, model: Path, engine: str, source: Path):
    """Two servers with room for one. `chat` is also unloaded when it is idle."""
    host = Controller(folder)
    host.patience, host.root = COMPILE_PATIENCE, folder / "root"
    host.environment |= host_ccache()
    port = free_port()
    host.door = f"http://127.0.0.1:{port}"
    host.write(
        local=True,
        root=host.root,
        supervisor="background",
        engine={"name": engine, "source": source},
        door={"port": port, "max_loaded": 1},
        gate={"skip": [name for name in get_args(CheckName) if name != SAVED_SLOT]},
        servers={
            "chat": server_block(model, context=3072, idle_unload=IDLE_UNLOAD),
            "other": server_block(model, context=3072),
        },
    )
    try:
        host.run("provision")
        host.settle = lambda: eventually(lambda: not any(host.root.glob("private/jobs/*.pyz")))
        host.settle()
        yield host
    finally:
        host.run("destroy", "--yes")


def instruction_for(url: str) -> str:
    lines = [f"Device {n} is a {THINGS[n % len(THINGS)]} in the {ROOMS[n % len(ROOMS)]}." for n in range(400)]
    text = "\n".join(["You are the voice of a house. Answer in one short sentence.", *lines])
    tokens = ask(url, "other", path="/tokenize", body={"content": text}).json()["tokens"]
    return ask(url, "other", path="/detokenize", body={"tokens": tokens[:TOKENS]}).json()["content"]


def timed(url: str, model: str, instruction: str, question: str, **fields) -> Answer:
    messages = [{"role": "system", "content": instruction}, {"role": "user", "content": question}]
    body = {"messages": messages, "max_tokens": ANSWER_TOKENS, "temperature": 0, "stream": True, **fields}
    began, first_token, events = time.perf_counter(), None, []
    with ask(url, model, body=body, stream=True, timeout=600) as answer:
        answer.raise_for_status()
        for line in answer.iter_lines(chunk_size=None):
            if line.startswith(b"data: {"):
                events.append(json.loads(line[6:]))
                if first_token is None and _text_of(events[-1]):
                    first_token = time.perf_counter() - began
    timings = next(event["timings"] for event in reversed(events) if event.get("timings"))
    return Answer(first_token, "".join(map(_text_of, events)), timings["prompt_n"])


def _text_of(event: dict) -> str:
    return "".join(choice["delta"].get("content") or "" for choice in event["choices"])


def measure(host: Controller, engine: str) -> None:
    url = host.door
    instruction = instruction_for(url)

    def is_loaded(name: str) -> bool:
        return any(each["loaded"] for each in requests.get(f"{url}/v1/models").json()["data"] if each["id"] == name)

    def swap() -> None:
        ask(url, "other", body={"max_tokens": 1}).raise_for_status()

    def idle_unload() -> None:
        eventually(lambda: not is_loaded("chat"))

    def restart() -> None:
        host.run("restart", "--server", "other")
        host.settle()

    def after(event: Callable[[], None], model: str, question: str, pause: int = 3, **fields) -> Answer:
        event()
        time.sleep(pause)
        return timed(url, model, instruction, question, **fields)

    def report(title: str, event: Callable[[], None], model: str, cold: Answer, fresh: Answer) -> None:
        """`fresh` is the answer to the first question with nothing cached."""
        warm = [after(event, model, question, pause) for question, pause in zip(cycle(QUESTIONS), PAUSES)]
        times = sorted(answer.first_token for answer in warm)
        median = statistics.median(times)
        most_read = max(answer.read_tokens for answer in warm)
        verdict = "the same answer" if warm[0].text == fresh.text else f"{warm[0].text!r}, NOT {fresh.text!r}"
        print(
            f"{engine}, after {title}: cold {cold.first_token:.2f} s ({cold.read_tokens} tokens read), "
            f"warm {median:.2f} s ({times[0]:.2f} to {times[-1]:.2f}; at most {most_read} read), "
            f"{cold.first_token / median:.1f} times as soon; {verdict}",
            flush=True,
        )

    swapped = after(swap, "chat", FIRST)
    fresh = after(idle_unload, "chat", QUESTIONS[0], cache_prompt=False)
    report("an idle unload", idle_unload, "chat", fresh, fresh)
    report("a swap", swap, "chat", swapped, fresh)
    swap()
    report("a restart", restart, "other", after(restart, "other", FIRST), fresh)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=full_path, help="SmolLM2-1.7B-Instruct at Q6_K")
    parser.add_argument("--llama-cpp", type=full_path, help="a git checkout; the pinned source by default")
    parser.add_argument("--ik", type=full_path, help="likewise, of ik_llama.cpp")
    parser.add_argument("--only", choices=("llama.cpp", "ik_llama.cpp"), help="measure one engine")
    options = parser.parse_args()
    for engine, source in {"llama.cpp": options.llama_cpp, "ik_llama.cpp": options.ik}.items():
        if options.only in (None, engine):
            with (
                tempfile.TemporaryDirectory() as folder,
                house(Path(folder), options.model, engine, source or repository(engine)) as host,
            ):
                measure(host, engine)


if __name__ == "__main__":
    main()
