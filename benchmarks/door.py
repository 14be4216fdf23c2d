"""What the door costs beside the server called directly; then, on the stand-in, its memory and its queue."""

import http.client
import json
import os
import resource
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.common import real_host
from llamawright.agent.door import holds
from llamawright.agent.measure import ratios, texts
from llamawright.agent.sizing.copies import memory_of_process
from llamawright.agent.store.layout import Layout
from llamawright.agent.system.files import MIB
from tests.lab.cgroup import MemoryLimit, memory_limit
from tests.lab.controller import eventually
from tests.lab.door import QUESTION, Clients, ask, give_a_door, pid_of, server_block, waiting
from tests.lab.local import LocalHost, local_host
from tests.lab.ports import free_port

MOST_PAIRS = 300
FIRST_TOKEN_SECONDS = 40  # so a large model gets fewer pairs
SPEED_SECONDS = 120
TOKENS = 24
WAITING = 1000
MAX_BODY = 32  # MiB, as is the next; both are the defaults
MAX_BODIES = 128
KEYS = {"voice": {"priority": "high"}, "cron": {"priority": "low"}, "first": {}, "second": {}}
TRIALS = 5
LONG_CHECKS = ["long-prompt", "concurrency", "prompt-cache", "tool-call"]


def report(figure: str) -> None:
    print(f"{figure} [load {os.getloadavg()[0]:.1f}]", flush=True)


def arrivals(port: int, key: str, tokens: int) -> list[float]:
    """Return the seconds to each token of a streamed answer, from before connecting. The prompt is cached."""
    request = {"model": "chat", "prompt": texts.STORY, "n_predict": tokens, "temperature": 0, "stream": True}
    began = time.perf_counter()
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as link:
        link.request("POST", "/completion", json.dumps(request), {"Authorization": f"Bearer {key}"})
        moments = [time.perf_counter() - began for line in link.getresponse() if line.startswith(b"data:")]
    assert len(moments) >= tokens
    return moments[:tokens]


def pairs(seconds: float, direct: int, door: int, measure) -> list[tuple[float, float]]:
    """Measure at both ports, and alternate which goes first."""
    found = []
    deadline = time.monotonic() + seconds
    while len(found) < MOST_PAIRS and time.monotonic() < deadline:
        figures = {port: measure(port) for port in ((direct, door) if len(found) % 2 else (door, direct))}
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
    firsts = pairs(FIRST_TOKEN_SECONDS, direct, door, lambda port: 1000 * arrivals(port, key, 1)[0])
    added = statistics.median(through - alone for alone, through in firsts)
    usual = statistics.median(alone for alone, _ in firsts)
    report(f"first token: {usual:.1f} ms directly, and the door adds {added:.2f} ms ({len(firsts)} pairs)")
    families = [_family_of(root, slot) for slot in ("door", "server-chat")]
    before = list(map(cpu_time_of, families))
    speeds = pairs(SPEED_SECONDS, direct, door, speed)
    of_the_door, of_the_server = (cpu_time_of(pids) - start for pids, start in zip(families, before, strict=True))
    report(f"the door takes {of_the_door / (of_the_server / 2):.2%} of the CPU time that its requests take the server")
    ratio = ratios.estimate([through / alone for alone, through in speeds])
    usual = statistics.median(alone for alone, _ in speeds)
    spread = f"{ratio.low:.3f} to {ratio.high:.3f}, {ratio.pairs} pairs"
    report(f"tokens a second: {usual:.1f} directly; through the door {ratio.value:.3f} of that ({spread})")


def report_priority(url: str, keys: dict[str, str]) -> None:
    """The server has one slot, so one request is running."""

    def answered_at(key: str, tokens: int) -> float:
        ask(url, key=keys[key], body={"max_tokens": tokens, "ignore_eos": True}).raise_for_status()
        return time.monotonic()

    ahead, passed = [], []
    with ThreadPoolExecutor(12) as pool:
        for _ in range(TRIALS):
            low = [pool.submit(answered_at, "cron", 250) for _ in range(12)]
            eventually(lambda: waiting(url, keys["voice"]) >= 10, 10)
            sent, answered = time.monotonic(), answered_at("voice", 50)
            ahead.append(sum(sent < each.result() < answered for each in low))
            passed.append(sum(answered < each.result() for each in low))
    report(f"a request of high priority waited for {ahead} of low priority, and passed {passed}")


def report_backends(url: str, key: str) -> None:
    def rate(name: str) -> float:
        with Clients([(url, name)] * 6, key, pause=0, tokens=100, ignore_eos=True) as clients:
            time.sleep(0.5)
            began, before = time.monotonic(), len(clients.answered)
            time.sleep(3)
            found = (len(clients.answered) - before) / (time.monotonic() - began)
        assert clients.lost == []
        return found

    rates = [(rate("chat"), rate("both")) for _ in range(TRIALS)]
    gains = sorted(two / one for one, two in rates)
    usual = statistics.median(one for one, _ in rates)
    gain = f"{statistics.median(gains):.2f} times that ({gains[0]:.2f} to {gains[-1]:.2f} in {TRIALS} rounds)"
    report(f"one backend answers {usual:.1f} requests a second, and two {gain}")


def status_of(port: int, key: str, body: bytes) -> int | str:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=900)) as link:
        try:
            link.request("POST", "/v1/chat/completions", body, {"Authorization": f"Bearer {key}"})
            answer = link.getresponse()
            answer.read()
        except ConnectionError as error:
            return type(error).__name__
        return answer.status


def hold_and_release(host: LocalHost, keys: list[str], count: int, padding: int = 0) -> str:
    """Send requests at once to a server that is held, until each waits or is refused. Say how they ended."""
    port = host.settings["door"]["port"]
    messages = [QUESTION[0] | {"padding": "x" * padding}]  # where a picture would be, and the door reads it
    body = json.dumps({"model": "chat", "messages": messages, "max_tokens": 1}).encode()
    pid = pid_of(host, "door")
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # the peak starts anew
    with ThreadPoolExecutor(count) as pool, holds.holding(Layout(host.root), "chat"):
        asked = [pool.submit(status_of, port, keys[number % len(keys)], body) for number in range(count)]
        eventually(lambda: waiting(f"http://127.0.0.1:{port}", keys[0]) + sum(each.done() for each in asked) == count)
        held = sum(not each.done() for each in asked)
    ends = dict(Counter(each.result() for each in asked))
    return (
        f"{held} were held; they ended as {ends}; the door's peak was {memory_of_process(pid)['VmHWM'] / MIB:.0f} MiB"
    )


def report_bodies(host: LocalHost, keys: list[str], limit: MemoryLimit | None, stated: int) -> None:
    if limit:
        (limit.folder / "cgroup.procs").write_text(str(pid_of(host, "door")))
    count = 10 * MAX_BODIES // MAX_BODY
    outcome = hold_and_release(host, keys, count, MAX_BODY * MIB - 1024)
    cap = f"{limit.kills} kills under a cap" if limit else "no cap, which needs root"
    report(f"of {count} bodies of {MAX_BODY} MiB, {outcome}, of {stated} stated; {cap}")


def report_on_the_stand_in(folder: Path) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as caps, local_host(folder) as host:  # a cap can go only once the door has
        url = give_a_door(host, keys=KEYS, max_waiting=WAITING, max_body=MAX_BODY, max_bodies=MAX_BODIES)
        shared = {"parallel": 1, "aliases": ["both"]}
        host.write(servers={"chat": shared, "second": server_block(host.model, **shared)})
        host.run("provision")
        keys = {name: host.run("connect", "--key", name, "--json").json["api_key"] for name in KEYS}
        of_the_door, of_the_loader = (_memory_of(host.root, slot) for slot in ("door", "keeper"))
        report(f"idle, the door takes {of_the_door} MiB, and its loader {of_the_loader}")
        report_priority(url, keys)
        report_backends(url, keys["first"])
        report(f"of {WAITING} clients, {hold_and_release(host, [keys['first']], WAITING)}")
        stated = 50 + MAX_BODIES + 3 * MAX_BODY  # as in docs/door.md
        # A control group is not charged for what a process had before it joined.
        room = stated - _memory_of(host.root, "door")
        limit = caps.enter_context(memory_limit(f"lwbench{os.getpid()}", room)) if os.geteuid() == 0 else None
        report_bodies(host, list(keys.values()), limit, stated)


def _family_of(root: Path, slot: str) -> list[str]:
    (pid_file,) = root.glob(f"run/{slot}.*.pid")
    pid = pid_file.name.split(".")[1]
    return [pid, *Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def _memory_of(root: Path, slot: str) -> int:
    return sum(memory_of_process(int(each))["VmRSS"] for each in _family_of(root, slot)) // MIB


def report_on_llama_cpp(folder: Path, model: Path) -> None:
    door, direct = free_port(), free_port()
    settings = {"door": {"port": door, "api_key": True}, "servers": {"chat": {"inner_port": direct}}}
    with real_host(folder, model, gate={"skip": LONG_CHECKS}, **settings) as host:
        key = host.run("connect", "--json").json["api_key"]
        report_costs(host.root, direct, door, key)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        report_on_llama_cpp(Path(folder), Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory() as folder:
        report_on_the_stand_in(Path(folder))


if __name__ == "__main__":
    main()
