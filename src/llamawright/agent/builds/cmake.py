"""Configuring and compiling an engine's tree."""

import re
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from ..codec import fingerprint
from ..errors import DoesNotBuild, Failure, Unfit
from ..hardware.cpu import Cpu
from ..hardware.isa import Feature, arm_architecture, features_of
from ..progress import Reporter
from ..system import commands
from ..system.files import last_lines, read_text, remove

TARGETS = ("llama-server", "llama-quantize")
LOG_HINT = "The logs task with --build shows the whole output."
AT_THE_END = """
if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.19 AND CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
function(llamawright_adjust)
SCRIPT
endfunction()
cmake_language(DEFER CALL llamawright_adjust)
endif()
"""


def beyond_the_toolchain(compiler: str, cpu: Cpu, scratch: Path) -> list[str]:
    """Features that the compiler or, since it can be older, the assembler does not know."""
    probed = [each for each in features_of(cpu) if each.instruction]
    return [each.name for each in probed if not _assembles(compiler, each, cpu, scratch)]


def _assembles(compiler: str, feature: Feature, cpu: Cpu, scratch: Path) -> bool:
    flags = feature.compiler.split() if cpu.architecture == "x86_64" else [f"-march={arm_architecture([feature])}"]
    probe = scratch / "probe.c"
    probe.write_text(f'__asm__("{feature.instruction}");\n')
    return commands.run([compiler, *flags, "-c", probe, "-o", probe.with_suffix(".o")]).ok


def parse_progress(line: str) -> tuple[int, int] | None:
    if ninja := re.match(r"\[(\d+)/(\d+)\]", line):
        return int(ninja[1]), int(ninja[2])
    make = re.match(r"\[ *(\d+)%\]", line)
    return (int(make[1]), 100) if make else None


def parse_unused(output: str) -> list[str]:
    block = re.search(r"Manually-specified variables were not used by the project:\s+((?:\w+\s*\n\s*)+)", output)
    return block[1].split() if block else []


class Project:
    def __init__(self, source: Path, folder: Path, log: TextIO, reporter: Reporter) -> None:
        self.source = source
        self.folder = folder
        self.log = log
        self.reporter = reporter

    def configure(self, options: dict[str, str], may_lack: Collection[str], identity: str, script: str = "") -> None:
        # CMake's cache keeps old answers, so a folder is reused only to resume the very same build.
        marker, wanted = self.folder / "configured", fingerprint(identity, options)
        if read_text(marker) == wanted:
            return
        remove(self.folder)
        self.reporter.progress("configuring")
        generator = ["-G", "Ninja"] if shutil.which("ninja") else []
        if script:
            self.folder.mkdir()
            (self.folder / "ours.cmake").write_text(AT_THE_END.replace("SCRIPT", script))
            options = {"CMAKE_PROJECT_INCLUDE": str(self.folder / "ours.cmake")} | options
        definitions = [f"-D{name}={value}" for name, value in options.items()]
        output = self._run(["cmake", "-S", self.source, "-B", self.folder, *generator, *definitions], "configure")
        if unknown := [name for name in parse_unused(output) if name not in may_lack]:
            raise Unfit(
                f"This source has no CMake option {', '.join(unknown)}, so the build would not be as asked.",
                "Correct `engine.cmake` or `engine.name`, or choose an `engine.ref` that has the option.",
            )
        if options.get("GGML_CUDA") == "ON" and "CUDA not found" in output:  # ik_llama.cpp would go on without it
            raise Failure("CMake did not find the CUDA toolkit.", LOG_HINT)
        marker.write_text(wanted)

    def compile(self, jobs: int) -> None:
        def show(line: str) -> None:
            if counts := parse_progress(line):
                self.reporter.progress(f"compiling, {jobs} at a time", *counts)

        self._run(["cmake", "--build", self.folder, "--parallel", str(jobs), "--target", *TARGETS], "compile", show)

    def _run(self, argv: commands.Argv, verb: str, show: Callable[[str], None] = lambda line: None) -> str:
        def record(line: str) -> None:
            with suppress(OSError):
                print(line, file=self.log, flush=True)
            show(line)

        finished = commands.stream(argv, record)
        if finished.ok:
            return finished.output
        if "No space left on device" in finished.output or shutil.disk_usage(self.source).free < 1 << 20:
            raise Failure(f"No space is left in {self.folder.parent}.", "Run the gc task, or grow the disk.")
        if finished.status < 0 or "Killed signal" in finished.output:
            raise Failure("The compiler was killed, most likely for want of memory.", "Lower `engine.jobs`.")
        errors = re.findall(r"^.*(?:error:|undefined reference|CMake Error.*\n.*\n).*", finished.output, re.M)
        excerpt = "\n".join(errors[:5]) or last_lines(finished.output, 12)
        raise DoesNotBuild(f"The source does not {verb}:\n{excerpt}", LOG_HINT)
