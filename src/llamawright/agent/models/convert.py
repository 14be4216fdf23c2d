"""Making a GGUF file from safetensors, with the engine's own converter and quantiser."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from ..builds import pip
from ..builds.recipe import Recipe
from ..builds.source import Source
from ..builds.workshop import in_workshop
from ..errors import Failure
from ..host import Host
from ..measure.work import Work
from ..spec import Kind
from ..store.programs import binary
from ..store.state import Build
from ..system import accounts, commands, packages
from ..system.files import read_text, remove
from .fidelity import Conversion, require_fidelity

# The engines' own pins suit whichever Python their authors use. These have converted real models.
TORCH = "torch==2.13.0"
LIBRARIES = ("transformers", "sentencepiece", "protobuf", "numpy")
WRITTEN_DIRECTLY = ("f32", "f16", "bf16", "q8_0")  # by the converter, with no quantiser
INSTALL_TIMEOUT = 3600
CONVERSION_TIMEOUT = 12 * 3600


@dataclass(frozen=True)
class Tools:
    """What converts a model. With the `kind` of its server, the result is held to the original."""

    source: Source
    build: Build
    kind: Kind | None
    recipe: Recipe
    work: Work  # whose words an importance matrix is measured on


def convert(
    host: Host, tools: Tools, weights: Path, quantisation: str, target: Path, projector: bool
) -> None:
    """Convert a folder of weights to the GGUF file `target`, as the build's account."""
    build = tools.build
    folder = host.layout.work / "converted"
    result = folder / "model.gguf"
    if not packages.VENV.present():
        packages.install([packages.VENV], host.spec.install_packages, host.reporter)

    def work() -> None:
        script = tools.source.lay_out(build.commit).folder / "convert_hf_to_gguf.py"
        python = _python_for(script, host)
        remove(folder)
        folder.mkdir()
        direct = quantisation.lower() in WRITTEN_DIRECTLY
        precision = quantisation.lower() if direct else "f16"
        output = result if direct else folder / "unquantised.gguf"
        command: list[str | Path] = [python, script, weights]
        command += ["--outfile", output, "--outtype", precision]
        if projector:
            command.append("--mmproj")
        host.reporter.progress("converting to GGUF")
        offline = {**os.environ, "HF_HUB_OFFLINE": "1"}
        commands.run(command, timeout=CONVERSION_TIMEOUT, env=offline).check(
            f"{build.engine} cannot convert this model", "Use a ready GGUF file, or a newer engine."
        )
        if tools.kind and _uses_torch(script):
            require_fidelity(host, Conversion(build, tools.kind, weights, output, python))
        if not direct:
            run_the_quantiser(host, build, output, result, quantisation)
            output.unlink()

    try:
        in_workshop(host, type(None), work, yielding=True)
        accounts.take_file(host.build_account, result, target, 0o644)
    finally:
        in_workshop(host, type(None), lambda: remove(folder))


def run_the_quantiser(
    host: Host,
    build: Build,
    original: Path,
    result: Path,
    quantisation: str,
    options: commands.Argv = (),
) -> None:
    host.reporter.progress(f"quantising to {quantisation}")
    quantiser = binary(host.layout, build, "llama-quantize")
    command: commands.Argv = [quantiser, *options, original, result, quantisation.upper()]
    commands.run(command, timeout=CONVERSION_TIMEOUT).check(
        f"Cannot quantise to {quantisation}",
        "Name a type that the engine has, such as Q4_K_M or Q6_K.",
    )


def _python_for(script: Path, host: Host) -> Path:
    """Return a Python that can run the converter, installing its libraries if it needs them."""
    if not script.exists():
        raise Failure(f"The engine's source has no {script.name}.", "Use a ready GGUF file.")
    if not _uses_torch(script):
        return Path(sys.executable)
    python = pip.python_with_pip(host.layout.work, host.reporter)
    host.reporter.progress("installing the converter's libraries")
    requirements = read_text(script.parent / "requirements/requirements-convert_hf_to_gguf.txt")
    index_urls = re.findall(r"^--extra-index-url (\S+)", requirements, re.MULTILINE)
    _install_libraries(python, index_urls)
    return python


def _uses_torch(script: Path) -> bool:
    return bool(re.search(r"^\s*import torch", read_text(script), re.MULTILINE))


def _install_libraries(python: Path, index_urls: list[str]) -> None:
    install = [str(python), "-m", "pip", "install", "--quiet", "--no-cache-dir", "--no-compile"]
    # The plain PyTorch brings gigabytes of CUDA, so its CPU build is tried first: from pip's own
    # index, then from those that the engine names for it.
    other_indexes = [["--index-url", url] for url in index_urls]
    for index in [[], *other_indexes]:
        cpu_torch = [*install, "--no-deps", *index, f"{TORCH}+cpu"]
        if commands.run(cpu_torch, timeout=INSTALL_TIMEOUT).ok:
            break
    commands.run([*install, TORCH, *LIBRARIES], timeout=INSTALL_TIMEOUT).check(
        "Cannot install the converter's libraries", "Check the host's access to Python packages."
    )
