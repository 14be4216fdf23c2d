"""Configuring and compiling an engine's tree."""

import os
import re
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from ..errors import DoesNotBuild, Failure, Unfit
from ..hardware.cpu import Cpu
from ..hardware.isa import Feature, arm_architecture, features_of
from ..progress import Reporter
from ..store.codec import fingerprint
from ..system import commands
from ..system.files import MIB, last_lines, read_text, remove

TARGETS = ("llama-server", "llama-quantize")
LOG_HINT = "`llamawright logs --build` shows the whole output."
# These are the only signs that CMake and the compiler give of what went wrong.
CUDA_NOT_FOUND = "CUDA not found"
CUBLAS_NOT_FOUND = re.compile(r"CUDA::cublas\w*\s+but the target was not found")
DISK_FULL = "No space left on device"
COMPILER_KILLED = "Killed signal"
ERROR_LINE = re.compile(
    r"^CMake Error.*(?:\n+ .*){0,4}|^.*(?:error:|undefined reference).*", re.MULTILINE
)
UNUSED_OPTIONS = re.compile(
    r"Manually-specified variables were not used by the project:\s+((?:\w+\s*\n\s*)+)"
)
# Runs SCRIPT once the engine's own CMakeLists.txt has defined every target.
AT_THE_END = """
if(CMAKE_VERSION VERSION_GREATER_EQUAL 3.19 AND CMAKE_CURRENT_SOURCE_DIR STREQUAL CMAKE_SOURCE_DIR)
function(llamawright_adjust)
SCRIPT
endfunction()
cmake_language(DEFER CALL llamawright_adjust)
endif()
"""


def beyond_the_toolchain(compiler: str, cpu: Cpu, scratch: Path) -> list[str]:
    """Name the CPU's features that the compiler, or its possibly older assembler, does not know."""
    probed = [feature for feature in features_of(cpu) if feature.instruction]
    return [feature.name for feature in probed if not _assembles(compiler, feature, cpu, scratch)]


def _assembles(compiler: str, feature: Feature, cpu: Cpu, scratch: Path) -> bool:
    if cpu.architecture == "x86_64":
        flags = feature.compiler.split()
    else:
        flags = [f"-march={arm_architecture([feature])}"]
    probe = scratch / "probe.c"
    probe.write_text(f'__asm__("{feature.instruction}");\n')
    return commands.run([compiler, *flags, "-c", probe, "-o", probe.with_suffix(".o")]).ok


def parse_progress(line: str) -> tuple[int, int] | None:
    """Read the steps done and their total from a line of Ninja's or Make's output."""
    if ninja := re.match(r"\[(\d+)/(\d+)\]", line):
        return int(ninja[1]), int(ninja[2])
    if make := re.match(r"\[ *(\d+)%\]", line):
        return int(make[1]), 100
    return None


def parse_unused(output: str) -> list[str]:
    """List the options that CMake was given and the project does not have."""
    block = UNUSED_OPTIONS.search(output)
    return block[1].split() if block else []


class Project:
    """An engine's source, and the folder in which it is built."""

    def __init__(self, source: Path, folder: Path, log: TextIO, reporter: Reporter) -> None:
        self.source = source
        self.folder = folder
        self.log = log
        self.reporter = reporter

    def configure(
        self, options: dict[str, str], may_lack: Collection[str], identity: str, script: str = ""
    ) -> None:
        """Configure the folder afresh, unless it already holds this very build.

        An option that the source does not have is a failure, unless it is in `may_lack`.
        """
        # CMake's cache keeps old answers, so a folder is reused only to resume the same build.
        marker = self.folder / "configured"
        wanted = fingerprint(identity, options)
        if read_text(marker) == wanted:
            return
        remove(self.folder)
        self.reporter.progress("configuring")
        if script:
            self.folder.mkdir()
            include = self.folder / "ours.cmake"
            include.write_text(AT_THE_END.replace("SCRIPT", script))
            options = {"CMAKE_PROJECT_INCLUDE": str(include)} | options
        generator = ["-G", "Ninja"] if shutil.which("ninja") else []
        definitions = [f"-D{name}={value}" for name, value in options.items()]
        argv: commands.Argv = ["cmake", "-S", self.source, "-B", self.folder, *generator]
        output = self._run([*argv, *definitions], "configure")
        _require_options_taken(output, options, may_lack)
        self._make_includes_relative()
        marker.write_text(wanted)

    def _make_includes_relative(self) -> None:
        """CMake joins source files by their full paths, which no other root's cache could match."""
        for joined in self.folder.glob("**/Unity/unity_*"):
            relative = os.path.relpath(self.source, joined.parent)
            text = joined.read_bytes().replace(bytes(self.source), os.fsencode(relative))
            joined.write_bytes(text)

    def compile(self, jobs: int, targets: Collection[str] = TARGETS) -> None:
        def show(line: str) -> None:
            if counts := parse_progress(line):
                self.reporter.progress(f"compiling, {jobs} at a time", *counts)

        build: commands.Argv = ["cmake", "--build", self.folder, "--parallel", str(jobs)]
        self._run([*build, "--target", *targets], "compile", show)

    def _run(
        self, argv: commands.Argv, verb: str, show: Callable[[str], None] = lambda line: None
    ) -> str:
        """Run CMake, copying its output to the log, and return that output."""

        def record(line: str) -> None:
            with suppress(OSError):
                print(line, file=self.log, flush=True)
            show(line)

        finished = commands.stream(argv, record)
        if not finished.ok:
            raise self._failure_of(finished, verb)
        return finished.output

    def _failure_of(self, finished: commands.Finished, verb: str) -> Failure:
        """Explain a failed run, blaming the source only if the host had space and memory."""
        if DISK_FULL in finished.output or shutil.disk_usage(self.source).free < MIB:
            return Failure(
                f"No space is left in {self.folder.parent}.",
                "Run `llamawright gc`, or grow the disk.",
            )
        if finished.status < 0 or COMPILER_KILLED in finished.output:
            return Failure(
                "The compiler was killed, most likely for want of memory.", "Lower `engine.jobs`."
            )
        if CUBLAS_NOT_FOUND.search(finished.output):
            return Failure(
                "The CUDA toolkit was installed without cuBLAS, which the engine needs.",
                "Install the whole toolkit, or its package whose name begins with libcublas-dev.",
            )
        errors = ERROR_LINE.findall(finished.output)
        excerpt = "\n".join(errors[:5]) or last_lines(finished.output, 12)
        return DoesNotBuild(f"The source does not {verb}:\n{excerpt}", LOG_HINT)


def _require_options_taken(output: str, options: dict[str, str], may_lack: Collection[str]) -> None:
    """Fail if CMake's output shows that the build would go ahead without one of the options."""
    if unknown := [name for name in parse_unused(output) if name not in may_lack]:
        raise Unfit(
            f"This source has no CMake option {', '.join(unknown)}, "
            "so the build would not be as asked.",
            "Correct `engine.cmake` or `engine.name`, "
            "or choose an `engine.ref` that has the option.",
        )
    # ik_llama.cpp would go on without the toolkit.
    if options.get("GGML_CUDA") == "ON" and CUDA_NOT_FOUND in output:
        raise Failure("CMake did not find the CUDA toolkit.", LOG_HINT)
