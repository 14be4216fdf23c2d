"""A simulated llama-server: what it needs to start, what ails it, and its HTTP API."""

import json
import math
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from llamawright.agent.store import slot_files
from tests.lab.standin.server import language
from tests.year.clock import MINUTE
from tests.year.disk import is_whole
from tests.year.upstream import FAILS_IN_SERVICE

LOAD_SECONDS = 6
PROMPT_SPEED = 25  # tokens a second
GENERATION_SPEED = 10
SLOW_PROMPT_SPEED = 5  # deep in a long prompt
CONTEXT = 8192
SECONDS_UNTIL_A_FLAW_SHOWS = 60  # longer than the smoke benchmark, and well within probation
SECONDS_TO_NOTICE = 300
TOKENS_PER_WORD = 1.3
NO_SUCH_FLAG = "--no-such-flag"
FLAW_FLAG = "--flaw"  # a setting that gives a sound build the flaw that follows it


@dataclass(frozen=True)
class Program:
    """A command line, and what its binary was compiled from."""

    argv: tuple[str, ...]
    commit: str | None = None
    flaw: str | None = None
    cpu_flags: frozenset[str] = frozenset()
    option: str | None = None

    @staticmethod
    def of(argv, binaries):
        """`binaries` remembers what each binary held, for when it has been deleted."""
        argv = argv[: argv.index(slot_files.FLAG)] if slot_files.FLAG in argv else argv  # which the launcher adds
        binary = Path(argv[0])
        if binary.exists():
            binaries[binary] = json.loads(binary.read_bytes())
        built = binaries.get(binary)
        if built is None:
            return Program(tuple(argv))
        flaw = built["flaw"] or dict(pairwise(argv)).get(FLAW_FLAG)
        return Program(tuple(argv), built["commit"], flaw, frozenset(built["cpu_flags"]), built["option"])

    def value_of(self, flag):
        return self.argv[self.argv.index(flag) + 1] if flag in self.argv else None

    @property
    def model(self):
        return Path(self.value_of("--model"))

    @property
    def port(self):
        return int(self.value_of("--port"))

    @property
    def key_file(self):
        return self.value_of("--api-key-file") and Path(self.value_of("--api-key-file"))

    def read_keys(self):
        """Return those that it would take. With none, it lets anybody in."""
        text = self.key_file.read_text() if self.key_file else self.value_of("--api-key") or ""
        return frozenset(text.split())

    @property
    def fails_in_service(self):
        return self.flaw in FAILS_IN_SERVICE

    def lacks(self, cpu_flags):
        """Name all that would keep it from starting now."""
        needs = {
            "binary": Path(self.argv[0]).exists(),
            "cpu": self.cpu_flags <= cpu_flags,
            "model": is_whole(self.model),
            "key": not self.key_file or self.key_file.exists(),
            "sound flags": NO_SUCH_FLAG not in self.argv,
            "sound code": self.flaw != "does not start",
        }
        return {name for name, is_there in needs.items() if not is_there}


class Server:
    def __init__(self, pid, program, clock, in_service, fails_to_load):
        self.pid = pid
        self.program = program
        self.clock = clock
        self.in_service = in_service  # as the main server, which alone has clients and shows flaws in service
        self.port = program.port
        self.keys = frozenset() if fails_to_load else program.read_keys()
        self.ready_at = clock.now + LOAD_SECONDS
        self.dies_at = clock.now + 1 if fails_to_load else math.inf
        self.passing_errors = 0
        self.has_traffic = False
        self.has_a_regular_client = False
        self._ailment = None
        self._ails_from = math.inf
        self._task = 0
        self._held_tokens = 0  # of the last prompt
        self._request = (0.0, 0.0)  # when a client's long request began, and when it ends
        self._is_mute_at_work = False
        self._cpu_seconds = 0.0
        self._cpu_counted_at = clock.now
        if in_service and not fails_to_load:
            self._show_flaw_at(self.ready_at + SECONDS_UNTIL_A_FLAW_SHOWS)

    @property
    def ailment(self):
        return self._ailment if self.clock.now >= self._ails_from else None

    @property
    def is_working(self):
        return self.clock.now >= self.ready_at and self.ailment is None

    @property
    def has_just_fallen_ill(self):
        return self.ailment is not None and self.clock.now - self._ails_from < SECONDS_TO_NOTICE

    @property
    def has_long_request(self):
        return self.is_working and self.clock.now < self._request[1]

    @property
    def is_busy(self):
        return self.has_long_request or (self.is_working and self.has_traffic)

    def ail(self, ailment):
        """`frozen` answers nothing, `stuck` has a slot that never moves, and `erring` answers 500."""
        self.cpu_seconds()
        self._ailment = ailment
        self._ails_from = self.clock.now

    def put_off_its_flaw(self, seconds):
        """One that would have shown in a leap shows at its end, since nobody could have looked before."""
        if self.clock.now - seconds < self._ails_from < self.clock.now:
            self._ails_from = self.clock.now

    def set_traffic(self, is_constant):
        self.cpu_seconds()
        self.has_traffic = is_constant

    def begin_long_request(self, seconds, mute):
        """A `mute` server does not list its slots meanwhile, as ik_llama.cpp does not."""
        self.cpu_seconds()
        self._task += 1
        self._request = (self.clock.now, self.clock.now + seconds)
        self._is_mute_at_work = mute
        self._held_tokens = seconds * SLOW_PROMPT_SPEED

    def cpu_seconds(self):
        now = self.clock.now
        works_until = now if self.has_traffic else max(self.ready_at, self._request[1])
        self._cpu_seconds += max(0, min(now, works_until, self._ails_from) - self._cpu_counted_at)
        self._cpu_counted_at = now
        return self._cpu_seconds

    def answer(self, path, body, key, machine_speed):
        """Return the seconds that the answer takes, its status and its content."""
        path = path.partition("?")[0]
        if self.ailment == "frozen":
            return math.inf, None, None
        if self.clock.now < self.ready_at:
            return 0, 503, {"error": {"message": "Loading model"}}
        if path == "/health":
            return 0, 200, {"status": "ok"}
        if self.keys and key not in self.keys:
            return 0, 401, {"error": {"message": "Invalid API Key"}}
        if path == "/props":
            return 0, 200, {"default_generation_settings": {"n_ctx": CONTEXT}, "total_slots": 1}
        if path == "/slots":
            return (self._queue_seconds() if self._is_mute_at_work else 0), 200, [self._slot()]
        if path in ("/", "/apply-template"):
            return 0, 404, {"error": {"message": "File Not Found"}}
        assert path in ("/completion", "/v1/chat/completions"), path
        return self._complete(body, machine_speed)

    def _show_flaw_at(self, moment):
        if self.program.flaw == "crashes in service":
            self.dies_at = moment
        elif ailment := {"hangs in service": "stuck", "errs in service": "erring"}.get(self.program.flaw):
            self._ailment = ailment
            self._ails_from = moment

    def _queue_seconds(self):
        return self._request[1] - self.clock.now if self.has_long_request else 0

    def _regular_requests(self):
        """They come each minute, and are over too soon for anybody to see one open."""
        if not self.has_a_regular_client:
            return 0
        return int(min(self.clock.now, self._ails_from) // MINUTE - self.ready_at // MINUTE)

    def _slot(self):
        if self.has_traffic and self.is_working and not self.has_long_request:
            self._task += 1
        processed = int((self.clock.now - self._request[0]) * SLOW_PROMPT_SPEED) if self.has_long_request else 0
        return {
            "id": 0,
            "id_task": self._task + self._regular_requests(),
            "n_ctx": CONTEXT,
            "is_processing": self.is_busy or self.ailment == "stuck",
            "n_prompt_tokens_processed": processed,
            "n_prompt_tokens": 0 if self.ailment == "erring" else self._held_tokens,  # a request that fails empties it
            "next_token": [{"n_decoded": 1 if self.is_working and not self.is_busy else 0}],
        }

    def _complete(self, body, machine_speed):
        if self.ailment == "stuck":
            return math.inf, None, None
        if self.ailment == "erring" or self.passing_errors:
            self.passing_errors = max(0, self.passing_errors - 1)
            return 0, 500, {"error": {"message": "Compute error"}}
        if self.in_service and self.program.flaw == "errs once proved":
            self.ail("erring")
        self._task += 1
        prompt = body["messages"][0]["content"] if "messages" in body else body["prompt"]
        speed = machine_speed * (0.5 if self.program.flaw == "slow" else 1)
        timings = _timings(prompt, body.get("n_predict", 2), speed)
        seconds = (timings["prompt_ms"] + timings["predicted_ms"]) / 1000
        self._cpu_seconds += seconds
        self._held_tokens = timings["prompt_n"]
        text = "@#~" if self.program.flaw == "garbled" else language.known_answer(prompt[:80]) or language.SENTENCE
        content = {"content": text, "choices": [{"message": {"content": text}}], "timings": timings}
        content["usage"] = {"completion_tokens": timings["predicted_n"]}
        return self._queue_seconds() + seconds, 200, content


def _timings(prompt, tokens, speed):
    prompt_tokens = math.ceil(len(prompt.split()) * TOKENS_PER_WORD)
    return {
        "prompt_n": prompt_tokens,
        "prompt_ms": 1000 * prompt_tokens / (PROMPT_SPEED * speed),
        "predicted_n": tokens,
        "predicted_ms": 1000 * max(0, tokens - 1) / (GENERATION_SPEED * speed),
    }
