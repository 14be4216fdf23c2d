"""What the door costs beside the server called directly, and how many clients it can hold."""

import http.client
import json
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import requests

from benchmarks.common import real_host
from llamawright.agent.door import holds
from llamawright.agent.measure import ratios, texts
from llamawright.agent.sizing.copies import memory_of_process
from llamawright.agent.store.layout import Layout
from llamawright.agent.system.files import MIB
from tests.lab.controller import eventually
from tests.lab.door import ask, give_a_door

FIRST_TOKEN_PAIRS = 300
SPEED_PAIRS = 300
TOKENS = 24
WAITING = 200


def arrivals(port: int, key: str, tokens: int) -> list[float]:
    """Return the seconds to each token of a streamed answer, from before connecting. The prompt is cached."""
    request = {"model": "chat", "prompt": texts.STORY, "n_predict": tokens, "temperature": 0, "stream": True}
    began = time.perf_counter()
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as link:
        link.request("POST", "/completion", json.dumps(request), {"Authorization": f"Bearer {key}"})
        moments = [time.perf_counter() - began for line in link.getresponse() if line.startswith(b"data:")]
    assert len(moments) >= tokens
    return moments[:tokens]


def pairs(count: int, direct: int, door: int, measure) -> list[tuple[float, float]]:
    """Measure at both ports, and alternate which goes first."""
    found = []
    for number in range(count):
        figures = {port: measure(port) for port in ((direct, door) if number % 2 else (door, direct))}
        found.append((figures[direct], figures[door]))
    return found


def cpu_time_of(pids: list[str]) -> int:
    """In nanoseconds, which see what the speeds' noise hides."""
    threads = [file for pid in pids for file in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return sum(int(file.read_text().split()[0]) for file in threads)


def report_costs(root: Path, direct: int, door: int, key: str) -> None:
    def speed(port: int) -> float:
        moments = arrivals(port, key, TOKENS)
        return (TOKENS - 1) / (moments[-1] - moments[0])

    speed(door)
    firsts = pairs(FIRST_TOKEN_PAIRS, direct, door, lambda port: 1000 * arrivals(port, key, 1)[0])
    added = statistics.median(through - alone for alone, through in firsts)
    usual = statistics.median(alone for alone, _ in firsts)
    print(f"first token: {usual:.1f} ms directly, and the door adds {added:.2f} ms ({len(firsts)} pairs)", flush=True)
    families = [_family_of(root, slot) for slot in ("door", "server-chat")]
    before = list(map(cpu_time_of, families))
    speeds = pairs(SPEED_PAIRS, direct, door, speed)
    of_the_door, of_the_server = (cpu_time_of(pids) - start for pids, start in zip(families, before, strict=True))
    print(f"the door takes {of_the_door / (of_the_server / 2):.2%} of the CPU time that its requests take the server")
    ratio = ratios.estimate([through / alone for alone, through in speeds])
    usual = statistics.median(alone for alone, _ in speeds)
    print(f"tokens a second: {usual:.1f} directly; through the door {ratio.value:.3f} of that", end=" ")
    print(f"({ratio.low:.3f} to {ratio.high:.3f}, {ratio.pairs} pairs)", flush=True)


def report_waiting(root: Path, url: str, key: str) -> None:
    def all_are_waiting() -> bool:
        metrics = requests.get(f"{url}/metrics", headers={"Authorization": f"Bearer {key}"}).text
        return f'model="chat"}} {WAITING}\n' in metrics

    with ThreadPoolExecutor(WAITING) as pool:
        with holds.holding(Layout(root), "chat"):
            asked = [pool.submit(ask, url, key=key, body={"max_tokens": 1}, timeout=900) for _ in range(WAITING)]
            eventually(all_are_waiting)
            memory = {slot: _memory_of(root, slot) for slot in ("door", "keeper")}
        answered = sum(each.result().ok for each in asked)
    print(f"{WAITING} clients held, {answered} then answered; MiB meanwhile: {memory}")


def _family_of(root: Path, slot: str) -> list[str]:
    (pid_file,) = root.glob(f"run/{slot}.*.pid")
    pid = pid_file.name.split(".")[1]
    return [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def _memory_of(root: Path, slot: str) -> int:
    return sum(memory_of_process(int(each))["VmRSS"] for each in _family_of(root, slot)) // MIB


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, real_host(Path(folder), Path(sys.argv[1]).resolve()) as host:
        url = give_a_door(host, api_key=True)
        host.run("provision")
        key = host.run("connect", "--json").json["api_key"]
        report_costs(host.root, host.settings["servers"]["chat"]["inner_port"], host.settings["door"]["port"], key)
        report_waiting(host.root, url, key)


if __name__ == "__main__":
    main()
