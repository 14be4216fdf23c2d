"""A git repository of the stand-in engine, to which a test adds good and bad commits."""

import dataclasses
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

from tests.lab import gguf
from tests.lab.processes import processes

STANDIN = Path(__file__).with_name("standin")
BRANCHES = {"llama.cpp": "master", "ik_llama.cpp": "main"}


@dataclasses.dataclass(frozen=True)
class Faults:
    """What is wrong with one commit. The next commit inherits none of it."""

    no_compile: bool = False
    no_start: bool = False  # exits 1 while loading the model
    hang: bool = False  # never finishes loading
    crash: bool = False  # aborts on the first completion
    crash_after: float | None = None  # aborts this many seconds after loading
    crash_on_port: int | None = None  # aborts while loading, on this port only
    errors_on_port: int | None = None  # answers completions with 500, on this port only
    errors_after: int = 0  # but for this many after each start
    garble: bool = False
    garble_when: str | None = None  # "together" with another, on a "hit" in the cache, "long", "drafting", "restored"
    garble_after: int = 0  # tokens of an answer that are sound all the same
    stale_system: bool = False  # with the prompt cache, it answers from the last request's system message
    cut_later_calls: bool = False  # once the history holds a tool's result, a call's arguments lose their end
    no_probabilities: bool = False
    dead_cache: bool = False
    chat_errors: bool = False  # every chat request gets 500
    leak: str | None = None  # the thought goes into the answer, "tagged" or "bare"
    skew: float = 0  # moves this much probability from the likeliest token to the next
    no_drafts: bool = False
    no_chat_page: bool = False
    no_tools: bool = False
    no_prompt_count: bool = False  # its timings say that it read no token
    slow_prompt: float = 1  # multiplies the time taken
    slow_generation: float = 1
    drop_flag: str | None = None  # refused in all its spellings
    ignore_isa: bool = False  # reports no vector features
    load_seconds: float = 0
    compile_seconds: float = 0


class Upstream:
    def __init__(self, folder: Path, dialect: str = "llama.cpp") -> None:
        self.path = Path(folder)
        self.dialect = dialect
        self.branch = BRANCHES[dialect]
        self._count = 0
        shutil.copytree(STANDIN, self.path, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
        (self.path / "src").mkdir(exist_ok=True)
        names = ("llama", "dflash", "eagle3") if dialect == "llama.cpp" else ("llama",)
        table = "".join(f'{{ LLM_ARCH_{name.upper()}, "{name}" }},\n' for name in names)
        (self.path / "src/llama-arch.cpp").write_text(table)
        subprocess.run(["chmod", "-R", "a+rX", self.path], check=True)
        self._git("init", f"--initial-branch={self.branch}")
        self.commit(age_days=90)

    @property
    def head(self) -> str:
        return self._git("rev-parse", "HEAD")

    def commit(self, age_days: float = 30, tag: bool = True, **faults: object) -> str:
        """Add a commit with the given `Faults` and return its hash. Only llama.cpp has tags: b1001 and up."""
        number = 1001 + self._count
        description = {
            "dialect": self.dialect,
            "number": number,
            "faults": dataclasses.asdict(Faults(**faults)),
        }
        (self.path / "commit.json").write_text(json.dumps(description, indent=2) + "\n")
        (self.path / "commit.json").chmod(0o644)
        date = f"{time.time() - age_days * 86400:.0f} +0000"
        self._git("add", "--all")
        self._git("commit", "-m", f"Change {number}", GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
        if tag and self.dialect == "llama.cpp":
            self._git("tag", f"b{number}")
        self._count += 1
        return self.head

    def build_by_hand(self, folder: Path, *options: str) -> Path:
        """A llama-server that llamawright knows nothing of."""
        subprocess.run(["cmake", "-S", self.path, "-B", folder, *options], check=True, capture_output=True)
        subprocess.run(["cmake", "--build", folder], check=True, capture_output=True)
        return folder / "bin/llama-server"

    def archive(self) -> bytes:
        return subprocess.check_output(["git", "archive", "--format=tar.gz", "HEAD"], cwd=self.path)

    def _git(self, *arguments: str, **variables: str) -> str:
        # A bare environment keeps out the developer's configuration, and GIT_DIR when a hook runs the tests.
        environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", **variables}
        command = ["git", "-c", "user.name=Upstream", "-c", "user.email=dev@upstream.example", *arguments]
        return subprocess.check_output(command, cwd=self.path, env=environment, text=True, umask=0o022).strip()


def compiler_of(compile_seconds: float) -> int | None:
    """The pid of what a commit with that fault runs as its slow compiler. Each test uses a number of its own."""
    return next((pid for pid, words in processes() if words == ["sleep", str(compile_seconds)]), None)


def tiny_gguf(path: Path, size: int = 4096) -> Path:
    """Write a valid GGUF v3 file of `size` bytes: a small llama's metadata, and one tensor of zeros."""
    shape = {"block_count": 2, "context_length": 8192, "embedding_length": 64}
    shape |= {"attention.head_count": 4, "attention.head_count_kv": 2}
    metadata = {"general.architecture": "llama"} | {f"llama.{key}": number for key, number in shape.items()}
    int8 = {"kind": 24, "bits": 8}
    elements = size - gguf.header(metadata, {"token_embd.weight": (0,)})[1]
    path.parent.mkdir(parents=True, exist_ok=True)
    os.truncate(gguf.write(path, metadata, {"token_embd.weight": (elements,)}, **int8), size)
    return path
