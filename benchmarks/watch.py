"""What the watch costs an idle host, and how soon it mends a frozen server, with each real engine. Needs root."""

import argparse
import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import requests

from tests.lab.accidents import authorized
from tests.lab.contract import STORY
from tests.lab.controller import eventually
from tests.lab.engines import ARCHIVES, COMPILE_PATIENCE, repository
from tests.lab.freezing import key_of, seconds_to_answer_after_a_freeze
from tests.lab.ironkeep import lab_ironkeep
from tests.lab.owner import Messages

WATCH = "llamawright-ironkeep-watch.service"
SERVER = "llamawright-ironkeep-server-chat.service"
TIMERS = "llamawright-ironkeep-check.timer llamawright-ironkeep-rebuild.timer"
SECONDS_TO_SETTLE = 25  # for the watch's first looks, which are not typical
SECONDS_FOR_PROBES = 150  # in which an idle server could get two
LONGEST_WAIT = 600
LONG_PROMPT = STORY * 400  # a probe may displace one that is read again within 2 s


@dataclass(frozen=True)
class Spent:
    watch: float  # seconds of CPU
    server: float
    lines: int  # in the server's journal
    size: int


def cpu_seconds(guest, unit: str) -> float:
    """Of all that has run in the unit's control group. Under a hybrid hierarchy, systemd does not know it."""
    counts = guest.run(f"find /sys/fs/cgroup -path '*/{unit}/cpu.stat' -exec cat {{}} +").stdout
    (microseconds,) = re.findall(r"^usage_usec (\d+)", counts, re.MULTILINE)
    return int(microseconds) / 1e6


def spent_so_far(guest) -> Spent:
    journal = guest.run(f"journalctl --sync; journalctl --quiet --all --output=cat --unit={SERVER} | wc -lc")
    lines, size = map(int, journal.stdout.split())
    return Spent(cpu_seconds(guest, WATCH), cpu_seconds(guest, SERVER), lines, size)


def spent_in(guest, seconds: float) -> Spent:
    before = spent_so_far(guest)
    time.sleep(seconds)
    after = spent_so_far(guest)
    return Spent(
        after.watch - before.watch, after.server - before.server, after.lines - before.lines, after.size - before.size
    )


def cpu_share_unwatched(guest, seconds: float) -> float:
    """What the server uses when nobody asks it anything, as a share of one core."""
    guest.run(f"systemctl stop {WATCH}")
    before = cpu_seconds(guest, SERVER)
    time.sleep(seconds)
    share = (cpu_seconds(guest, SERVER) - before) / seconds
    guest.run(f"systemctl start {WATCH}")
    return share


def measure_at_rest(guest, seconds: float) -> None:
    unwatched = cpu_share_unwatched(guest, seconds / 5)
    time.sleep(SECONDS_TO_SETTLE)
    spent = spent_in(guest, seconds)
    watch = spent.watch / seconds
    answering = max(spent.server / seconds - unwatched, 0)
    print(f"  idle for {seconds:.0f} s, the watch costs {watch + answering:.3%} of one core")
    print(f"    in its own control group: {watch:.3%}")
    print(f"    in the server, answering it: {answering:.3%}, besides {unwatched:.3%} that the server uses alone")
    per_day = spent.size / seconds * 86400 / 2**20
    print(f"  the server's journal gains {spent.lines} lines and {spent.size} bytes ({per_day:.2f} MiB a day)")


def measure_the_cache(lab) -> None:
    url, headers = lab.controller.server()["url"], authorized(key_of(lab))

    def tokens_read() -> int:
        body = {"prompt": LONG_PROMPT, "n_predict": 1, "cache_prompt": True}
        response = requests.post(f"{url}/completion", json=body, headers=headers, timeout=LONGEST_WAIT)
        response.raise_for_status()
        return response.json()["timings"]["prompt_n"]

    print(f"  it reads {lab.controller.server()['speeds']['prompt']:.0f} prompt tokens a second")
    whole = tokens_read()
    at_once = tokens_read()
    time.sleep(SECONDS_FOR_PROBES)
    later = tokens_read()
    fate = "survives" if later <= at_once else "is lost"
    print(f"  a cached prompt of {whole} tokens {fate}: {later} are read again after {SECONDS_FOR_PROBES} s")


def measure_a_freeze(lab, told: Messages) -> None:
    print(f"  messages while all was well: {told.count()}")
    told.forget()
    seconds = seconds_to_answer_after_a_freeze(lab, LONGEST_WAIT)
    print(f"  frozen in mid-request, it answers again after {seconds:.0f} s", flush=True)
    eventually(lambda: told.count() >= 2, LONGEST_WAIT)
    for message in told.read():
        print("  message:", message.replace("\n", "\n    "))


def measure(engine: str, model: Path, seconds: float) -> None:
    print(engine, flush=True)
    with tempfile.TemporaryDirectory() as folder, lab_ironkeep(Path(folder), engine, repository(engine), model) as lab:
        lab.controller.patience = COMPILE_PATIENCE
        lab.controller.write(servers={"chat": {"verbosity": None}})  # ironkeep's own is not the default
        lab.controller.run("provision")
        told = Messages(lab.guest.root / "srv/told", "/srv/told")
        lab.controller.write(notify=told.notifier)
        lab.controller.run("provision")
        # A check would start the watch while it should be off, and might measure the server.
        lab.guest.run(f"systemctl stop {TIMERS}")
        measure_at_rest(lab.guest, seconds)
        measure_the_cache(lab)
        measure_a_freeze(lab, told)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--seconds", type=float, default=300, help="how long to measure the idle host")
    parser.add_argument("--engine", choices=ARCHIVES, help="only this one")
    asked = parser.parse_args()
    for engine in [asked.engine] if asked.engine else ARCHIVES:
        measure(engine, asked.model, asked.seconds)


if __name__ == "__main__":
    main()
