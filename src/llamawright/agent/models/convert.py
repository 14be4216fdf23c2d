"""Making a GGUF file from safetensors, with the engine's own converter and quantiser."""

import os
import re
import sys
from pathlib import Path

from ..builds import pip
from ..builds.source import Source
from ..builds.workshop import in_workshop
from ..errors import Failure
from ..host import Host
from ..launcher import binary
from ..state import Build
from ..system import accounts, commands, packages
from ..system.files import read_text, remove

# The engines' own pins are for whichever Python their authors use; these have converted real models.
TORCH = "torch==2.13.0"
LIBRARIES = ("transformers", "sentencepiece", "protobuf", "numpy")
WRITTEN_DIRECTLY = ("f32", "f16", "bf16", "q8_0")
HOURS = 3600


def convert(
    host: Host, source: Source, build: Build, weights: Path, quantisation: str, target: Path, projector: bool
) -> None:
    folder = host.layout.work / "converted"
    if not packages.VENV.present():
        packages.install([packages.VENV], host.spec.install_packages, host.reporter)

    def work() -> None:
        script = source.lay_out(build.commit).folder / "convert_hf_to_gguf.py"
        python = _python_for(script, host)
        remove(folder)
        folder.mkdir()
        direct = quantisation.lower() in WRITTEN_DIRECTLY
        precision = quantisation.lower() if direct else "f16"
        output = folder / ("model.gguf" if direct else "unquantised.gguf")
        host.reporter.progress("converting to GGUF")
        commands.run(
            [python, script, weights, "--outfile", output, "--outtype", precision, *["--mmproj"] * projector],
            timeout=12 * HOURS,
            env={**os.environ, "HF_HUB_OFFLINE": "1"},
        ).check(f"{build.engine} cannot convert this model", "Use a ready GGUF file, or a newer engine.")
        if not direct:
            host.reporter.progress(f"quantising to {quantisation}")
            quantise = binary(host.layout, build, "llama-quantize")
            commands.run([quantise, output, folder / "model.gguf", quantisation.upper()], timeout=12 * HOURS).check(
                f"Cannot quantise to {quantisation}", "Name a type that the engine has, such as Q4_K_M or Q6_K."
            )
            output.unlink()

    try:
        in_workshop(host, type(None), work)
        accounts.take_file(host.build_account, folder / "model.gguf", target, 0o644)
    finally:
        in_workshop(host, type(None), lambda: remove(folder))


def _python_for(script: Path, host: Host) -> Path:
    if not script.exists():
        raise Failure(f"The engine's source has no {script.name}.", "Use a ready GGUF file.")
    if not re.search(r"^\s*import torch", read_text(script), re.MULTILINE):
        return Path(sys.executable)
    python = pip.python_with_pip(host.layout.work, host.reporter)
    install = [str(python), "-m", "pip", "install", "--quiet", "--no-cache-dir", "--no-compile"]
    host.reporter.progress("installing the converter's libraries")
    # The plain PyTorch brings gigabytes of CUDA, so its CPU build is tried first: from pip's own index,
    # then from the one that the engine names for it.
    requirements = read_text(script.parent / "requirements/requirements-convert_hf_to_gguf.txt")
    indexes = [[], *(["--index-url", url] for url in re.findall(r"^--extra-index-url (\S+)", requirements, re.M))]
    for index in indexes:
        if commands.run([*install, "--no-deps", *index, f"{TORCH}+cpu"], timeout=HOURS).ok:
            break
    commands.run([*install, TORCH, *LIBRARIES], timeout=HOURS).check(
        "Cannot install the converter's libraries", "Check the host's access to Python packages."
    )
    return python
