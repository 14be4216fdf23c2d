"""Getting a model from the first of its sources that works, into a folder named for its content."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit, urlunsplit

from ..builds.source import Source
from ..codec import fingerprint
from ..errors import Failure, as_failure
from ..host import Host
from ..spec import FilePart, ModelSource
from ..state import Build, Model
from ..system import download
from ..system.download import Refused, Remote
from ..system.files import digest_of, new_folder, remove, require_space, size_of, size_text
from . import hub, on_host
from .convert import convert
from .files import require_gguf, stated_checksums
from .reference import UPLOAD, kind_of, parse_hub, parts_of

Converter = Callable[[], tuple[Source, Build]]  # asked only when a conversion is needed


class UploadNeeded(Failure):
    """The next source to try is a file that the controller has yet to send."""

    def __init__(self, source: ModelSource) -> None:
        super().__init__(f"{source.source} has not been uploaded.", "Run provision.")
        self.source = source


def sources_key(host: Host, sources: Sequence[ModelSource]) -> str:
    files = [on_host.identity_of(on_host.paths_of(host, each)) for each in sources if kind_of(each.source) == "path"]
    return fingerprint(sources, files)


def find_model(host: Host, sources: Sequence[ModelSource]) -> Model | None:
    model = host.state.models.get(sources_key(host, sources))
    return model if model and all(Path(part).exists() for part in parts_of(model.path)) else None


def ensure_model(
    host: Host, sources: Sequence[ModelSource], converter: Converter, hub_token: str | None = None
) -> Model:
    if model := find_model(host, sources):
        return model
    failures = []
    for source in sources:
        try:
            model = _get(host, source, converter, hub_token)
        except (UploadNeeded, download.BrokenOff):  # this source works, so the next is not wanted
            raise
        except (Failure, OSError) as error:
            failures.append(as_failure(error))
            if source is not sources[-1]:
                host.reporter.note(f"passing over {title_of(source)}: {failures[-1].cause}")
            continue
        # The same content by another route is not a new model.
        twins = [old.acquired_at for old in host.state.models.values() if old.identity == model.identity]
        model = replace(model, acquired_at=min([model.acquired_at, *twins]))
        host.reporter.note(f"got {Path(model.path).name} ({size_text(model.size)}) from {title_of(source)}")
        host.state.models[sources_key(host, sources)] = model
        host.save()
        return model
    causes = [f"{title_of(source)}: {failure.cause}" for source, failure in zip(sources, failures, strict=True)]
    raise Failure("\n".join(["No source gave the model.", *causes]), failures[-1].fix)


def title_of(source: ModelSource) -> str:
    return download.shown(source.source) if kind_of(source.source) == "url" else source.source


def is_ours(path: Path) -> bool:
    """Whether we made this entry of the models folder."""
    return path.is_dir() and bool(re.fullmatch(r"\.?lw-[0-9a-f]{12}(\.new)?", path.name))


def remotes_at(address: str) -> list[Remote]:
    url = urlsplit(address)
    return [
        Remote(urlunsplit(url._replace(path=path)), PurePosixPath(unquote(path)).name.strip(".") or "model.gguf")
        for path in parts_of(url.path)
    ]


def upload_target(host: Host, part: FilePart) -> Path:
    return host.layout.downloads / part.sha256


def _get(host: Host, source: ModelSource, converter: Converter, hub_token: str | None) -> Model:
    match kind_of(source.source):
        case "path":
            return on_host.adopt(host, source)
        case "upload":
            return _from_upload(host, source)
        case "url":
            return _from_url(host, source)
        case "hub":
            return _from_hub(host, source, converter, hub_token)


def _from_upload(host: Host, source: ModelSource) -> Model:
    if not source.upload_parts:
        raise Failure(f"There is no file {source.source.removeprefix(UPLOAD)} on the controller.")

    def take(remote: Remote, folder: Path) -> None:
        part = next(part for part in source.upload_parts if part.name == remote.name)
        received = download.partial_of(upload_target(host, part))
        if not received.exists() or received.stat().st_size < part.size:
            raise UploadNeeded(source)
        received.replace(download.partial_of(folder / part.name))
        download.finish(remote, folder / part.name, host.reporter)

    return _collect(host, source, [Remote("", part.name, part.size, part.sha256) for part in source.upload_parts], take)


def _from_url(host: Host, source: ModelSource) -> Model:
    model = _collect(host, source, remotes_at(source.source))
    if not source.sha256:
        host.reporter.warn(f"{title_of(source)} was not verified. To pin it, add sha256: [{', '.join(model.sha256)}]")
    return model


def _from_hub(host: Host, source: ModelSource, converter: Converter, hub_token: str | None) -> Model:
    reference = parse_hub(source.source)
    assert reference  # the host file's reader saw to that
    try:
        files = hub.list_files(reference, source.revision, host.spec.hf_endpoint, hub_token)
        if remotes := hub.choose_gguf(files, reference, source.projector):
            return _collect(host, source, remotes)
        quantisation = hub.quantisation_of(reference, source.projector)
        name = f"{'mmproj-' * source.projector}{reference.repository.partition('/')[2]}-{quantisation}.gguf"
        return _convert(host, source, hub.files_to_convert(files), name, quantisation, converter)
    except Refused as refusal:
        raise hub.explain(refusal, reference) from None


def _collect(
    host: Host, source: ModelSource, remotes: list[Remote], take: Callable[[Remote, Path], None] | None = None
) -> Model:
    stated = stated_checksums(source, remotes)
    remotes = [replace(each, sha256=sha256 or each.sha256) for each, sha256 in zip(remotes, stated, strict=True)]
    folder = host.layout.model(_identity(remotes))
    if not folder.exists():
        arriving = host.layout.downloads / folder.name
        arriving.mkdir(exist_ok=True)
        if not take:
            require_space(arriving, sum(each.size or 0 for each in remotes) - size_of(arriving), remotes[0].name)
        for remote in remotes:
            if not take:
                download.download(remote, arriving / remote.name, host.reporter)
            elif not (arriving / remote.name).exists():
                take(remote, arriving)
            try:
                require_gguf(arriving / remote.name, remote.name)
            except Failure:
                remove(arriving / remote.name)
                raise
        with new_folder(folder) as staging:
            for remote in remotes:
                (staging / remote.name).hardlink_to(arriving / remote.name)
        remove(arriving)
    checksums = tuple(each.sha256 or digest_of(folder / each.name, host.reporter) for each in remotes)
    return _stored(folder / remotes[0].name, source, checksums)


def _convert(
    host: Host, source: ModelSource, remotes: list[Remote], name: str, quantisation: str, converter: Converter
) -> Model:
    (stated,) = stated_checksums(source, [name])
    folder = host.layout.model(fingerprint(_identity(remotes), name))
    if not folder.exists():
        weights = host.layout.downloads / _identity(remotes) / name.removesuffix(f"-{quantisation}.gguf")
        # The weights, an unquantised file, and the result.
        needed = 3 * sum(each.size or 0 for each in remotes) - size_of(weights)
        require_space(host.layout.downloads, needed, f"converting {name}")
        for remote in remotes:
            download.download(remote, weights / remote.name, host.reporter)
        with new_folder(folder) as staging:
            convert(host, *converter(), weights, quantisation, staging / name, source.projector)
        remove(weights.parent)
        host.reporter.note(f"converted the safetensors weights to {quantisation}")
    actual = digest_of(folder / name, host.reporter)
    if stated and actual != stated:
        raise Failure(
            f"The converted {name} has the checksum {actual}, not {stated}.",
            "Correct `sha256`, or remove it: another commit of the engine may convert differently.",
        )
    return _stored(folder / name, source, (actual,))


def _identity(remotes: list[Remote]) -> str:
    return fingerprint([(each.name, each.sha256 or each.git_sha1 or each.url) for each in remotes])


def _stored(first: Path, source: ModelSource, checksums: tuple[str, ...]) -> Model:
    return Model(str(first), title_of(source), size_of(first.parent), first.parent.name, time.time(), checksums)
