"""Making another file from a GGUF model: a smaller one, or one that is repacked."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..builds.sandbox import in_build_sandbox
from ..builds.store import make_tool
from ..errors import Failure
from ..host import Host
from ..measure.work import Work
from ..store.codec import fingerprint
from ..store.state import Build, Model
from ..system import accounts, commands
from ..system.files import read_text, remove, require_space
from . import on_host
from .convert import CONVERSION_TIMEOUT, Tools, run_the_quantiser
from .reference import parts_of

MATRIX_TOOL = "llama-imatrix"
CHUNK_TOKENS = 512
CHARACTERS_OF_EACH = 8000  # the owner's requests, and the engine's README as general text
COPIES_WHILE_QUANTISING = 2  # the build sandbox's and ours


def quantise(host: Host, tools: Tools, original: Model, kind: str, target: Path) -> None:
    """Write the model as that type to `target`. The engine's tools run as the build's account."""
    require_space(host.layout.work, COPIES_WHILE_QUANTISING * original.size, f"making {kind}")
    build = tools.build()
    with _within_reach(host, original) as source:
        matrix = _importance_matrix(host, tools, build, original, source)
        options: commands.Argv = ["--allow-requantize", "--imatrix", matrix]
        _rewrite(host, build, source, target, kind, options)


def repack(host: Host, build: Build, original: Model, target: Path) -> None:
    """Write the same weights in the order that ik_llama.cpp's fastest kernels read them."""
    with _within_reach(host, original) as source:
        _rewrite(host, build, source, target, "copy", ["--repack"])  # it wants a type all the same


def _rewrite(
    host: Host, build: Build, source: Path, target: Path, kind: str, options: commands.Argv
) -> None:
    folder = host.layout.work / "converted"
    result = folder / "model.gguf"

    def work() -> None:
        remove(folder)
        folder.mkdir()
        run_the_quantiser(host, build, source, result, kind, options)
        if not result.exists():
            raise Failure("The engine found nothing in it to change.")

    try:
        in_build_sandbox(host, type(None), work, yielding=True)
        accounts.take_file(host.build_account, result, target, 0o644)
    finally:
        in_build_sandbox(host, type(None), lambda: remove(folder))


def _importance_matrix(
    host: Host, tools: Tools, build: Build, original: Model, source: Path
) -> Path:
    """Measure which weights matter to this work, unless that has been done for another type."""
    requests = _text_of(tools.work)
    name = fingerprint(original.identity, build.engine, requests)
    # llama.cpp picks the format by this suffix, and ik_llama.cpp has only its own.
    matrix = host.layout.work / "matrices" / f"{name}.gguf"
    if matrix.exists():
        return matrix
    tool = make_tool(host, tools.recipe, build, MATRIX_TOOL)

    def work() -> None:
        readme = read_text(tools.source_folder() / "README.md")
        scratch = host.layout.work / "tmp"
        text = scratch / "calibration.txt"
        text.write_text(f"{requests}\n\n{_middle_of(readme)}", errors="replace")
        unfinished = scratch / matrix.name
        command: list[str | Path] = [tool, "--model", source, "--file", text, "-o", unfinished]
        command += ["--ctx-size", str(CHUNK_TOKENS), "--threads", str(host.facts.cores.physical)]
        host.reporter.progress("measuring which weights matter")
        try:
            finished = commands.run([*command, "--no-ppl"], timeout=CONVERSION_TIMEOUT)
            finished.check("Cannot make an importance matrix")
        finally:
            text.unlink()
        matrix.parent.mkdir(exist_ok=True)
        unfinished.replace(matrix)

    in_build_sandbox(host, type(None), work, yielding=True)
    return matrix


def _text_of(work: Work) -> str:
    """Join the requests, with what they share only once, or it would be most of the text."""
    lines = [line for question in work.questions for line in question.text.splitlines()]
    return "\n".join(dict.fromkeys(lines))[:CHARACTERS_OF_EACH]


def _middle_of(text: str) -> str:
    start = max(0, len(text) - CHARACTERS_OF_EACH) // 2
    return text[start : start + CHARACTERS_OF_EACH]


@contextmanager
def _within_reach(host: Host, model: Model) -> Iterator[Path]:
    """Yield the model's path, or that of a copy if the build's account cannot read it."""
    parts = [Path(model.mounts.get(part, part)) for part in parts_of(model.path)]
    if all(accounts.can_read(host.build_account, part) for part in parts):
        yield parts[0]
        return
    folder = host.layout.downloads / f"original-{model.identity}"
    remove(folder)
    try:
        on_host.copy(host, folder, parts, model.size)
        yield folder / parts[0].name
    finally:
        remove(folder)
