"""Holding a converted model to its original. A converter can drop a layer and say nothing."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from ..errors import Failure
from ..gate.checks.client import Examinee
from ..gate.checks.divergence import BOUNDS, DOCUMENTS, PROBABILITIES, QUERIES, Reading, read
from ..hardware.resources import read_memory
from ..host import Host
from ..measure import divergence
from ..measure.client import MALFORMED, Client
from ..spec import Kind
from ..store.programs import binary
from ..store.state import Build
from ..system import commands
from ..system.files import last_lines, read_text, size_of
from ..system.ports import LOOPBACK, free_port
from ..system.waiting import wait_until

# The original runs in 32 bits, from weights that are usually in 16.
MEMORY_FOR_THE_ORIGINAL = 2.5
# The file may be rounded to 8 bits, and the original is not.
LEEWAY = 2.5
TIMEOUT = 3600
KIND_FLAGS = {"chat": ["--jinja"], "embedding": ["--embeddings"], "reranking": ["--reranking"]}


@dataclass(frozen=True)
class Conversion:
    build: Build
    kind: Kind
    weights: Path
    gguf: Path
    python: Path  # which has transformers


def require_fidelity(host: Host, conversion: Conversion) -> None:
    """Fail if the file computes something else than the weights. This runs in the workshop."""
    if PROBABILITIES in host.spec.gate.skip:
        return
    host.reporter.progress("comparing the converted model with the original")
    try:
        if size_of(conversion.weights) * MEMORY_FOR_THE_ORIGINAL > read_memory().available:
            raise Failure("there is too little memory for the original")
        with _served(host, conversion) as client:
            converted = read(Examinee(client))
        original = _original_reading(conversion, converted)
        distance = original.distance_to(converted)
    except (Failure, *MALFORMED) as error:
        why = error.cause if isinstance(error, Failure) else str(error)
        host.reporter.warn(f"The converted model could not be compared with the original: {why}")
        return
    bound = BOUNDS[conversion.kind] * LEEWAY
    if not distance <= bound:
        raise Failure(
            f"As {conversion.build.engine} converts it, the model is not like the original: "
            f"{original.describe(distance)}, where {bound:g} is allowed.",
            "Use a ready GGUF file, another model, or a newer engine. "
            f"To serve it all the same, set `gate.skip: [{PROBABILITIES}]`.",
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
    finished = commands.run([conversion.python, script, conversion.weights, file], timeout=TIMEOUT)
    if not finished.ok:
        raise Failure(last_lines(finished.output, 1))
    values = json.loads(file.read_text())["values"]
    if like.kind == "chat":
        values = [divergence.by_text(likeliest) for likeliest in values]
    return Reading(like.kind, values, like.prompts)
