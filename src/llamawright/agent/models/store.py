"""Getting a model from the first source that works, into a folder named for its content."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit, urlunsplit

from ..builds.compilation import NotBuilt
from ..errors import Failure, as_failure
from ..host import Host
from ..spec import FilePart, ModelSource
from ..store.codec import fingerprint
from ..store.state import Model
from ..system import download
from ..system.download import Refused, Remote
from ..system.files import digest_of, new_folder, remove, require_space, size_of, size_text
from . import hub, on_host
from .convert import Tools, convert
from .files import require_gguf, stated_checksums
from .quantising import quantise
from .reference import BLOB, UPLOAD, HubReference, kind_of, parse_hub, parts_of, stem_of

Converter = Callable[[], Tools]  # asked only when a conversion is needed
Fetch = Callable[[list[Remote], Path], None]  # puts verified files into a folder
COPIES_WHILE_CONVERTING = 3  # the weights, an unquantised file, and the result


class UploadNeeded(Failure):
    """The next source to try is a file that the controller has yet to send."""

    def __init__(self, source: ModelSource) -> None:
        super().__init__(f"{source.source} has not been uploaded.", "Run `llamawright provision`.")
        self.source = source


def sources_key(host: Host, sources: Sequence[ModelSource]) -> str:
    """Return the key of these sources' model in the state. It changes with a file on the host."""
    identities = [
        on_host.identity_of(on_host.paths_of(host, source))
        for source in sources
        if kind_of(source.source) == "path" and not source.keep_as
    ]
    return fingerprint(sources, identities)


def find_model(host: Host, sources: Sequence[ModelSource]) -> Model | None:
    """Return the model that these sources gave before, if all of its parts are still there."""
    model = host.state.models.get(sources_key(host, sources))
    if model and all(Path(part).exists() for part in parts_of(model.path)):
        return model
    return None


def ensure_model(
    host: Host, sources: Sequence[ModelSource], converter: Converter, hub_token: str | None = None
) -> Model:
    """Return the stored model, or else get it from the first source that works and record it."""
    if model := find_model(host, sources):
        return model
    failures = []
    for source in sources:
        try:
            model = _get(host, source, converter, hub_token)
        except (UploadNeeded, download.BrokenOff, NotBuilt):  # it works, so the next is not wanted
            raise
        except (Failure, OSError) as error:
            failure = as_failure(error)
            failures.append(failure)
            if source is not sources[-1]:
                host.reporter.note(f"passing over {title_of(source)}: {failure.cause}")
        else:
            name = Path(model.path).name
            host.reporter.note(f"got {name} ({size_text(model.size)}) from {title_of(source)}")
            return _record(host, sources, model)
    raise no_source_worked(sources, failures)


def no_source_worked(sources: Sequence[ModelSource], failures: Sequence[Failure]) -> Failure:
    causes = [
        f"{title_of(source)}: {failure.cause}"
        for source, failure in zip(sources, failures, strict=True)
    ]
    heading = ["None of the model's sources worked."] if len(causes) > 1 else []
    return Failure("\n".join([*heading, *causes]), failures[-1].fix)


def title_of(source: ModelSource) -> str:
    """Name a source for people, without the secrets that a URL may hold."""
    title = download.shown(source.source) if kind_of(source.source) == "url" else source.source
    if source.keep_as and BLOB.fullmatch(source.source):
        title = f"Ollama's {source.keep_as}"
    return f"{title} as {source.quantise}" if source.quantise else title


def is_ours(path: Path) -> bool:
    """Whether we made this entry of the models folder."""
    return path.is_dir() and bool(re.fullmatch(r"\.?lw-[0-9a-f]{12}(\.new)?", path.name))


def remotes_at(address: str) -> list[Remote]:
    """List every part of the model at a URL."""
    url = urlsplit(address)
    remotes = []
    for path in parts_of(url.path):
        name = PurePosixPath(unquote(path)).name.strip(".") or "model.gguf"
        remotes.append(Remote(url=urlunsplit(url._replace(path=path)), name=name))
    return remotes


def upload_target(host: Host, part: FilePart) -> Path:
    return host.layout.downloads / part.sha256


def _record(host: Host, sources: Sequence[ModelSource], model: Model) -> Model:
    """Save a model in the state. The same content by another route keeps its earlier date."""
    known = host.state.models.values()
    dates = [other.acquired_at for other in known if other.identity == model.identity]
    model = replace(model, acquired_at=min([model.acquired_at, *dates]))
    host.state.models[sources_key(host, sources)] = model
    host.save()
    return model


def _get(host: Host, source: ModelSource, converter: Converter, hub_token: str | None) -> Model:
    if source.quantise:
        original = ensure_model(host, [replace(source, quantise=None)], converter, hub_token)
        return _store_quantised(host, source, original, converter)
    match kind_of(source.source):
        case "path" if source.keep_as:
            return on_host.keep(host, source, title_of(source))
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
    remotes = [
        Remote(url="", name=part.name, size=part.size, sha256=part.sha256)
        for part in source.upload_parts
    ]
    return _store(host, source, remotes, fetch=partial(_take_uploads, host, source))


def _from_url(host: Host, source: ModelSource) -> Model:
    model = _store(host, source, remotes_at(source.source), fetch=partial(_download, host))
    if not source.sha256:
        checksums = ", ".join(model.sha256)
        host.reporter.warn(
            f"{title_of(source)} was not verified. To pin it, add sha256: [{checksums}]"
        )
    return model


def _from_hub(
    host: Host, source: ModelSource, converter: Converter, hub_token: str | None
) -> Model:
    reference = parse_hub(source.source)
    assert reference  # the host file's reader saw to that
    try:
        files = hub.list_files(host, reference, source.revision, hub_token)
        if remotes := hub.choose_gguf(
            files, reference, source.projector, source.draft, source.head
        ):
            return _store(host, source, remotes, fetch=partial(_download, host))
        return _store_converted(host, source, reference, hub.files_to_convert(files), converter)
    except Refused as refusal:
        raise hub.explain(refusal, reference) from None


def _store(host: Host, source: ModelSource, remotes: list[Remote], fetch: Fetch) -> Model:
    """Fetch a model's parts into their folder, unless it exists. It appears whole or not at all."""
    stated = stated_checksums(source, remotes)
    remotes = [
        replace(remote, sha256=checksum or remote.sha256)
        for remote, checksum in zip(remotes, stated, strict=True)
    ]
    folder = host.layout.model(_identity(remotes))
    if not folder.exists():
        arriving = host.layout.downloads / folder.name
        arriving.mkdir(exist_ok=True)
        fetch(remotes, arriving)
        with new_folder(folder) as staging:
            for remote in remotes:
                (staging / remote.name).hardlink_to(arriving / remote.name)
        remove(arriving)
    checksums = tuple(
        remote.sha256 or digest_of(folder / remote.name, host.reporter) for remote in remotes
    )
    return _stored_model(folder / remotes[0].name, source, checksums)


def _download(host: Host, remotes: list[Remote], folder: Path) -> None:
    require_space(folder, _total_size(remotes) - size_of(folder), remotes[0].name)
    for remote in remotes:
        download.download(remote, folder / remote.name, host.reporter)
        _remove_unless_gguf(folder / remote.name, remote.name)


def _take_uploads(host: Host, source: ModelSource, remotes: list[Remote], folder: Path) -> None:
    """Move the uploaded parts into a folder. Raise `UploadNeeded` at one that is not all here."""
    for remote, part in zip(remotes, source.upload_parts, strict=True):
        target = folder / part.name
        if not target.exists():
            received = download.partial_of(upload_target(host, part))
            if not received.exists() or received.stat().st_size < part.size:
                raise UploadNeeded(source)
            received.replace(download.partial_of(target))
            download.finish(remote, target, host.reporter)
        _remove_unless_gguf(target, part.name)


def _remove_unless_gguf(path: Path, shown_as: str) -> None:
    """Remove and refuse a file that is not GGUF, so that the next try fetches it again."""
    try:
        require_gguf(path, shown_as)
    except Failure:
        remove(path)
        raise


def _store_converted(
    host: Host,
    source: ModelSource,
    reference: HubReference,
    remotes: list[Remote],
    converter: Converter,
) -> Model:
    """Download a repository's weights and convert them, unless that was done before."""
    quantisation = hub.quantisation_of(reference, source.projector)
    _, _, repository_name = reference.repository.partition("/")
    stem = f"mmproj-{repository_name}" if source.projector else repository_name
    name = f"{stem}-{quantisation}.gguf"
    (stated,) = stated_checksums(source, [name])
    folder = host.layout.model(fingerprint(_identity(remotes), name))
    if not folder.exists():
        weights = host.layout.downloads / _identity(remotes) / stem
        needed = COPIES_WHILE_CONVERTING * _total_size(remotes) - size_of(weights)
        require_space(host.layout.downloads, needed, f"converting {name}")
        for remote in remotes:
            download.download(remote, weights / remote.name, host.reporter)
        with new_folder(folder) as staging:
            convert(host, converter(), weights, quantisation, staging / name, source.projector)
        remove(weights.parent)
        host.reporter.note(f"converted the safetensors weights to {quantisation}")
    actual = digest_of(folder / name, host.reporter)
    if stated and actual != stated:
        raise Failure(
            f"The converted {name} has the checksum {actual}, not {stated}.",
            "Correct `sha256`, or remove it: another commit of the engine may convert differently.",
        )
    return _stored_model(folder / name, source, (actual,))


def _store_quantised(
    host: Host, source: ModelSource, original: Model, converter: Converter
) -> Model:
    kind = str(source.quantise).upper()
    name = f"{stem_of(original.name)}-as-{kind}.gguf"
    folder = host.layout.model(fingerprint(original.identity, name))
    if not folder.exists():
        with new_folder(folder) as staging:
            quantise(host, converter(), original, kind, staging / name)
    return _stored_model(folder / name, source, (digest_of(folder / name, host.reporter),))


def _total_size(remotes: list[Remote]) -> int:
    """Add up the sizes that are known."""
    return sum(remote.size or 0 for remote in remotes)


def _identity(remotes: list[Remote]) -> str:
    """Fingerprint files by name and checksum, or by URL where no checksum is known."""
    return fingerprint(
        [(remote.name, remote.sha256 or remote.git_sha1 or remote.url) for remote in remotes]
    )


def _stored_model(first_part: Path, source: ModelSource, checksums: tuple[str, ...]) -> Model:
    return Model(
        path=str(first_part),
        origin=title_of(source),
        size=size_of(first_part.parent),
        identity=first_part.parent.name,
        acquired_at=time.time(),
        sha256=checksums,
    )
