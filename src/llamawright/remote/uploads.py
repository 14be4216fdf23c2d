"""Model files that are on the controller: describing them to the agent, and sending what it lacks."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from llamawright.agent.errors import Failure
from llamawright.agent.models.reference import UPLOAD, kind_of, parts_of
from llamawright.agent.progress import Reporter
from llamawright.agent.request import Arguments
from llamawright.agent.spec import FilePart, ModelSource, Spec
from llamawright.agent.system.files import CHUNK, digest_of
from llamawright.remote.agent import Agent
from llamawright.remote.record import Hashed, Notes


def with_checksums(spec: Spec, notes: Notes, reporter: Reporter) -> Spec:
    def describe(source: ModelSource) -> ModelSource:
        if kind_of(source.source) != "upload":
            return source
        parts = [_part(path, notes, reporter) for path in _paths(source)]
        return replace(source, upload_parts=tuple(filter(None, parts)) if all(parts) else ())

    return replace(spec, servers={name: server.with_sources(describe) for name, server in spec.servers.items()})


def send(source: ModelSource, agent: Agent, reporter: Reporter) -> None:
    for path, part in zip(_paths(source), source.upload_parts, strict=True):
        if not path.is_file():
            raise Failure(f"The host no longer has {part.name}, and there is no {path} here.", "Put it back.")
        arguments = Arguments(part=part)
        offset = agent.ask("received", int, arguments)
        agent.ask("receive", type(None), arguments, _chunks(path, offset, part.size, reporter))


def _paths(source: ModelSource) -> list[Path]:
    return [Path(part) for part in parts_of(source.source.removeprefix(UPLOAD))]


def _part(path: Path, notes: Notes, reporter: Reporter) -> FilePart | None:
    """A file that has been uploaded and then deleted here is still known by its checksum."""
    known = notes.uploads.get(str(path))
    if path.is_file():
        status = path.stat()
        if not known or (known.part.size, known.modified) != (status.st_size, status.st_mtime_ns):
            part = FilePart(path.name, status.st_size, digest_of(path, reporter))
            known = notes.uploads[str(path)] = Hashed(part, status.st_mtime_ns)
    return known.part if known else None


def _chunks(path: Path, offset: int, size: int, reporter: Reporter) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(offset)
        while file.tell() < size:
            if not (chunk := file.read(min(CHUNK, size - file.tell()))):
                raise Failure(f"{path} changed while it was being uploaded.", "Run this again.")
            yield chunk
            reporter.progress(f"uploading {path.name}", file.tell(), size, "bytes")
