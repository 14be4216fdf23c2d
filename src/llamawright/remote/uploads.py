"""Model files on the controller: describing them to the agent, and sending what it lacks."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from llamawright.agent.errors import Failure
from llamawright.agent.models.reference import UPLOAD, kind_of, parts_of
from llamawright.agent.models.shape import Shape
from llamawright.agent.operations.queries import BytesReceived, Receive
from llamawright.agent.progress import Reporter
from llamawright.agent.spec import FilePart, ModelSource, Spec
from llamawright.agent.system.files import CHUNK, digest_of
from llamawright.remote.agent import Agent
from llamawright.remote.record import Hashed, Notes


def with_checksums(spec: Spec, notes: Notes, reporter: Reporter) -> Spec:
    """Describe the files of each `upload:` source. One with a part missing gets none."""

    def describe(source: ModelSource) -> ModelSource:
        if kind_of(source.source) != "upload":
            return source
        parts = [_part(path, notes, reporter) for path in _paths(source)]
        known = tuple(part for part in parts if part)
        return replace(source, upload_parts=known if len(known) == len(parts) else ())

    servers = {name: server.with_sources(describe) for name, server in spec.servers.items()}
    return replace(spec, servers=servers)


def send(source: ModelSource, agent: Agent, reporter: Reporter) -> None:
    for path, part in zip(_paths(source), source.upload_parts, strict=True):
        if not path.is_file():
            cause = f"The host no longer has {part.name}, and there is no {path} here."
            raise Failure(cause, "Put it back.")
        offset = agent.ask(BytesReceived(part))
        agent.ask(Receive(part), data=_chunks(path, offset, part.size, reporter))


def shape_of(source: ModelSource) -> Shape | None:
    """Read the header here, since the host has nothing to read until the file is sent."""
    with suppress(Failure, OSError):
        return Shape.of_files(_paths(source)) if kind_of(source.source) == "upload" else None
    return None


def _paths(source: ModelSource) -> list[Path]:
    return [Path(part) for part in parts_of(source.source.removeprefix(UPLOAD))]


def _part(path: Path, notes: Notes, reporter: Reporter) -> FilePart | None:
    """Describe a file. One that was uploaded and then deleted here is still known."""
    known = notes.uploads.get(str(path))
    if not path.is_file():
        return known.part if known else None
    status = path.stat()
    if known and (known.part.size, known.modified) == (status.st_size, status.st_mtime_ns):
        return known.part
    part = FilePart(path.name, status.st_size, digest_of(path, reporter))
    notes.uploads[str(path)] = Hashed(part, status.st_mtime_ns)
    return part


def _chunks(path: Path, offset: int, size: int, reporter: Reporter) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        while file.tell() < size:
            chunk = file.read(min(CHUNK, size - file.tell()))
            if not chunk:
                raise Failure(f"{path} changed while it was being uploaded.", "Run this again.")
            yield chunk
            reporter.progress(f"uploading {path.name}", file.tell(), size, "bytes")
