"""Making a GGUF file from safetensors, with the engine's own converter and quantiser."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib import resources
from pathlib import Path

from ..builds import pip
from ..builds.compilation import Compilation
from ..builds.recipe import Recipe
from ..builds.sandbox import in_build_sandbox
from ..builds.source import Source
from ..errors import Failure
from ..gate.checks.client import CheckClient
from ..gate.checks.divergence import BOUNDS, DOCUMENTS, PROBABILITIES, QUERIES, Reading, read
from ..hardware.resources import read_memory
from ..host import Host
from ..measure import divergence
from ..measure.client import MALFORMED, Client
from ..measure.work import Work
from ..spec import Kind
from ..spec.addresses import LOOPBACK
from ..store.programs import binary
from ..store.state import Build
from ..system import accounts, commands, packages
from ..system.clock import wait_until
from ..system.files import GIB, last_lines, read_text, remove, size_of, size_text
from ..system.ports import free_port

# The original runs in 32 bits, from weights that are usually in 16.
MEMORY_FOR_THE_ORIGINAL = 2.5
# The file may be rounded to 8 bits, and the original is not.
LEEWAY = 2.5
TIMEOUT = 3600
KIND_FLAGS = {"chat": ["--jinja"], "embedding": ["--embeddings"], "reranking": ["--reranking"]}
# The engines' own pins suit whichever Python their authors use. These have converted real models.
TORCH = "torch==2.13.0"
LIBRARIES = ("transformers", "sentencepiece", "protobuf", "numpy")
WRITTEN_DIRECTLY = ("f32", "f16", "bf16", "q8_0")  # by the converter, with no quantiser
INSTALL_TIMEOUT = 3600
CONVERSION_TIMEOUT = 12 * 3600


@dataclass(frozen=True)
class Conversion:
    build: Build
    kind: Kind
    weights: Path
    gguf: Path
    python: Path  # which has transformers


def require_fidelity(host: Host, conversion: Conversion) -> None:
    """Fail unless the file computes what the weights do. This runs in the build sandbox."""
    if PROBABILITIES in host.spec.gate.skip:
        return
    host.reporter.progress("comparing the converted model with the original")
    way_out = f"To serve it all the same, set `gate.skip: [{PROBABILITIES}]`."
    try:
        needed = int(size_of(conversion.weights) * MEMORY_FOR_THE_ORIGINAL)
        if needed > read_memory().available:
            raise Failure(f"there is too little memory, of which it needs {size_text(needed)}")
        with _served(host, conversion) as client:
            converted = read(CheckClient(client))
        original = _original_reading(conversion, converted)
        distance = original.distance_to(converted)
    except (Failure, *MALFORMED) as error:
        why = error.cause if isinstance(error, Failure) else str(error)
        cause = f"The converted model could not be compared with the original: {why}"
        raise Failure(cause, f"Use a ready GGUF file. {way_out}") from None
    bound = BOUNDS[conversion.kind] * LEEWAY
    if not distance <= bound:
        raise Failure(
            f"As {conversion.build.engine} converts it, the model is not like the original: "
            f"{original.describe(distance)}, where {bound:g} is allowed.",
            f"Use a ready GGUF file, another model, or a newer engine. {way_out}",
        )
    host.reporter.note(f"the converted model is like the original: {original.describe(distance)}")


@contextmanager
def _served(host: Host, conversion: Conversion) -> Iterator[Client]:
    client = Client(LOOPBACK, free_port(), kind=conversion.kind)
    argv: list[str | Path] = [binary(host.layout, conversion.build), "--model", conversion.gguf]
    argv += ["--host", LOOPBACK, "--port", str(client.port), "--ctx-size", "1024"]
    argv += ["--gpu-layers", "0", "--threads", str(host.facts.cores.physical)]
    argv += KIND_FLAGS[conversion.kind]
    log = conversion.gguf.with_suffix(".log")
    with log.open("w") as output:
        server = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        patience = host.spec.gate.load_timeout
        wait_until(lambda: server.poll() is not None or client.health(), patience)
        if not client.health():
            raise Failure(f"it does not load: {last_lines(read_text(log), 1)}")
        yield client
    finally:
        server.kill()
        server.wait()


def _original_reading(conversion: Conversion, like: Reading) -> Reading:
    script = conversion.gguf.with_name("original.py")
    script.write_text(resources.files(__package__).joinpath(script.name).read_text())
    file = script.with_suffix(".json")
    asked = {
        "kind": like.kind,
        "prompts": like.prompts,
        "candidates": divergence.CANDIDATES,
        "queries": QUERIES,
        "documents": DOCUMENTS,
    }
    file.write_text(json.dumps(asked))
    finished = commands.run(
        [conversion.python, script, conversion.weights, file], timeout=TIMEOUT, env=_environment()
    )
    if not finished.ok:
        raise Failure(last_lines(finished.output, 1))
    values = json.loads(file.read_text())["values"]
    if like.kind == "chat":
        values = [divergence.by_text(likeliest) for likeliest in values]
    return Reading(like.kind, values, like.prompts)


@dataclass(frozen=True)
class Tools:
    """What converts a model. With the `kind` of its server, the result is held to the original."""

    source: Source
    coming: Build | Compilation
    kind: Kind | None
    recipe: Recipe
    work: Work  # whose words an importance matrix is measured on

    def build(self) -> Build:
        """This waits for a compile that is under way, so only the job's own process may ask."""
        return self.coming.finish() if isinstance(self.coming, Compilation) else self.coming

    def source_folder(self) -> Path:
        """Call this as the build account."""
        if isinstance(self.coming, Compilation):
            return Path(self.coming.source.folder)
        return self.source.lay_out(self.coming.commit).folder


def convert(
    host: Host, tools: Tools, weights: Path, quantisation: str, target: Path, projector: bool
) -> None:
    """Convert a folder of weights to the GGUF file `target`, as the build's account.

    Only the last part needs the engine's programs, so the rest is done while they compile.
    """
    folder = host.layout.work / "converted"
    result = folder / "model.gguf"
    direct = quantisation.lower() in WRITTEN_DIRECTLY
    output = result if direct else folder / "unquantised.gguf"
    if not packages.VENV.present():
        packages.install([packages.VENV], host.spec.install_packages, host.reporter)

    def install() -> list[str]:
        script = tools.source_folder() / "convert_hf_to_gguf.py"
        return [str(_python_for(script, host)), str(script)]

    def write() -> None:
        remove(folder)
        folder.mkdir()
        command: list[str | Path] = [python, script, weights, "--outfile", output]
        command += ["--outtype", quantisation.lower() if direct else "f16"]
        if projector:
            command.append("--mmproj")
        host.reporter.progress("converting to GGUF")
        commands.run(command, timeout=CONVERSION_TIMEOUT, env=_environment()).check(
            f"{tools.source.engine.name} cannot convert this model",
            "Use a ready GGUF file, or a newer engine.",
        )

    def prove_and_quantise(build: Build) -> None:
        if tools.kind and _uses_torch(script):
            require_fidelity(host, Conversion(build, tools.kind, weights, output, python))
        if not direct:
            run_the_quantiser(host, build, output, result, quantisation)
            output.unlink()

    try:
        python, script = map(Path, in_build_sandbox(host, list[str], install, yielding=True))
        if read_memory().available < GIB + min(size_of(weights), 4 * GIB):  # a tensor at a time
            tools.build()  # there is no room for both
        in_build_sandbox(host, type(None), write, yielding=True)
        in_build_sandbox(
            host, type(None), partial(prove_and_quantise, tools.build()), yielding=True
        )
        accounts.take_file(host.build_account, result, target, 0o644)
    finally:
        in_build_sandbox(host, type(None), lambda: remove(folder))


def run_the_quantiser(
    host: Host,
    build: Build,
    original: Path,
    result: Path,
    quantisation: str,
    options: commands.Argv = (),
) -> None:
    host.reporter.progress(
        "repacking" if "--repack" in options else f"quantising to {quantisation}"
    )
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


def _environment() -> dict[str, str]:
    """Keep the libraries' bytecode, which takes longer to make than a small model to convert."""
    bytecode = f"{os.environ['XDG_CACHE_HOME']}/bytecode"  # the sandbox's own, which gc removes
    ours = {"HF_HUB_OFFLINE": "1", "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": bytecode}
    return os.environ | ours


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
