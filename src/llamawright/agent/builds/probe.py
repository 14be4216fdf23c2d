"""Asking a built server about itself. What it accepts and uses is never taken from a version number."""

import mmap
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..engines import Engine, engine_named
from ..errors import Unfit
from ..system import commands
from ..system.files import last_lines
from ..system.ports import LOOPBACK, free_port
from ..system.processes import Process

IK_FLAG = b"--run-time-repack"


def complaint(server: Path, words: Sequence[str]) -> str | None:
    """What the server has against these arguments, if anything."""
    # Parsing runs left to right and stops at --version; ik's --help is neither complete nor true.
    finished = _run(server, [*words, "--version"])
    if finished.ok:
        return None
    error = re.search(r".*(error|fail|unable|invalid|unknown).*", finished.output[:2000], re.IGNORECASE)
    return error[0].strip() if error else f"it {commands.ending(finished.status)}"


def engine_of(process: Process) -> Engine:
    """Of a server that we did not build. It is read, and not run."""
    with (
        suppress(OSError),
        Path(process.program).open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as program,
    ):
        if program.find(IK_FLAG) >= 0:
            return engine_named("ik_llama.cpp")
    return engine_named("llama.cpp")


def parse_report(output: str) -> set[str] | None:
    lines = re.findall(r"system.info.*", output)  # older builds print one with only the threads first
    return set(re.findall(r"\b([A-Z][A-Z0-9_]*) = 1\b", " ".join(lines))) if lines else None


def check_report(engine: Engine, server: Path, features: Sequence[str]) -> None:
    # The line is printed before the model is opened, so a missing model ends the run just after it.
    arguments = ["--host", LOOPBACK, "--port", str(free_port()), "--model", str(server.with_name("no-model.gguf"))]
    finished = _run(server, [*engine.report_args, *arguments])
    reported = parse_report(finished.output)
    if reported is None:
        raise Unfit(
            f"The new llama-server does not start: it {commands.ending(finished.status)} before reporting "
            f"its CPU features.\n{last_lines(finished.output, 8)}"
        )
    expected = {name: engine.report_names[name] for name in features if name in engine.report_names}
    if unused := [name for name, word in expected.items() if word not in reported]:
        raise Unfit(f"The new llama-server reports that it does not use {', '.join(unused)}, which the CPU has.")


def _run(server: Path, words: Sequence[str]) -> commands.Finished:
    return commands.run([server, *words], env={"PATH": os.environ["PATH"], "HOME": str(Path.cwd())})
