"""Asking a built server what it accepts and uses, which a version number does not tell."""

import mmap
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..engines import Engine, engine_named
from ..errors import Unfit
from ..spec.addresses import LOOPBACK
from ..system import commands
from ..system.files import last_lines
from ..system.ports import free_port
from ..system.processes import Process

IK_FLAG = b"--run-time-repack"  # only ik_llama.cpp has it
ERROR_LINE = re.compile(r".*(error|fail|unable|invalid|unknown).*", re.IGNORECASE)


def complaint(server: Path, words: Sequence[str]) -> str | None:
    """Return what the server has against these arguments, if anything."""
    # Parsing runs left to right and stops at --version; ik's --help is neither complete nor true.
    finished = _run(server, [*words, "--version"])
    if finished.ok:
        return None
    error = ERROR_LINE.search(finished.output[:2000])
    return error[0].strip() if error else f"it {commands.ending(finished.status)}"


def engine_of(process: Process) -> Engine:
    """Tell the engine of a server that we did not build, by reading its program, not running it."""
    return engine_named("ik_llama.cpp" if program_has(process.program, IK_FLAG) else "llama.cpp")


def program_has(program: str, text: bytes) -> bool:
    with (
        suppress(OSError, ValueError),  # an empty file cannot be mapped
        Path(program).open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content,
    ):
        return content.find(text) >= 0
    return False


def parse_report(output: str) -> set[str] | None:
    """Read the CPU features that a server's output marks as used, or None if it has no report."""
    # Older builds first print such a line with only the threads.
    lines = re.findall(r"system.info.*", output)
    if not lines:
        return None
    return set(re.findall(r"\b([A-Z][A-Z0-9_]*) = 1\b", " ".join(lines)))


def check_report(engine: Engine, server: Path, features: Sequence[str]) -> None:
    """Fail unless the server starts, and reports that it uses these features."""
    if unused := unused_features(engine, server, features):
        raise Unfit(
            f"The new llama-server reports that it does not use {', '.join(unused)}, "
            "which the CPU has."
        )


def unused_features(engine: Engine, server: Path, features: Sequence[str]) -> list[str]:
    """List those of the features that the server does not report. Fail unless it starts."""
    # The report comes before the model is opened, so a missing model ends the run just after it.
    missing_model = server.with_name("no-model.gguf")
    arguments = ["--host", LOOPBACK, "--port", str(free_port()), "--model", str(missing_model)]
    finished = _run(server, [*engine.report_args, *arguments])
    reported = parse_report(finished.output)
    if reported is None:
        raise Unfit(
            f"The new llama-server does not start: it {commands.ending(finished.status)} "
            f"before reporting its CPU features.\n{last_lines(finished.output, 8)}"
        )
    words = engine.report_names
    return [name for name in features if name in words and words[name] not in reported]


def _run(server: Path, words: Sequence[str]) -> commands.Finished:
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path.cwd())}
    return commands.run([server, *words], env=environment)
