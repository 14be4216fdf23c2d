"""Upstream's prebuilt archive, as a build that serves until the host has compiled its own."""

import http.client
import json
import re
import tarfile
import time
import zlib
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from ..errors import Failure, as_failure
from ..hardware.facts import Facts
from ..hardware.gpu import cards_for
from ..hardware.isa import features_of, names
from ..hardware.software import rocm_version, version_in
from ..host import Host
from ..spec.settings import SHA256
from ..store import codec
from ..store.codec import fingerprint
from ..store.state import Build
from ..store.stored import MISSHAPEN
from ..system.download import Refused, Remote, download, open_url, shown
from ..system.files import new_folder, remove, require_space
from . import cmake, probe, toolkits
from .recipe import Recipe
from .sandbox import in_build_sandbox
from .source import Source, write_file
from .store import MANIFEST

PROCESSORS = {"x86_64": "x64", "aarch64": "arm64"}  # as the archives' names have them
TAG_WITH_ARCHIVES = re.compile(r"b\d+")  # a release's commit has such a tag too
LONGEST_ANSWER = 8 << 20
PLAIN_NAME = re.compile(r"\w[\w.+-]*")


@dataclass(frozen=True)
class Asset:
    """One file of a release, as GitHub's API describes it."""

    name: str
    browser_download_url: str
    size: int
    state: str = "uploaded"
    digest: str | None = None


def build_id(recipe: Recipe, commit: str) -> str:
    """Name the archive's build. It stands in for one recipe, whatever the host's software."""
    digest = fingerprint(commit, recipe.fingerprint)
    return f"{recipe.engine.name}-{commit[:9]}-{digest[:8]}-prebuilt"


def obstacle(host: Host, recipe: Recipe) -> str | None:
    """Say why no archive can stand in for the recipe, as far as the host file tells."""
    spec = recipe.spec
    if not spec.prebuilt:
        return "`engine.prebuilt` is false."
    if not recipe.engine.releases:
        return f"{recipe.engine.name} publishes no prebuilt archives."
    if not _releases(host, recipe):
        return "No prebuilt archive is known for this `engine.source`."
    if spec.cmake or spec.web_ui is False:
        setting = "cmake" if spec.cmake else "web_ui"
        return f"A prebuilt archive would not follow `engine.{setting}`."
    return None


def try_to_get(host: Host, recipe: Recipe, commit: str) -> Build | None:
    """Add that commit's archive to the host's builds, or say why the compile must come first."""
    if why_not := obstacle(host, recipe):
        host.reporter.note(f"The engine is compiled first. {why_not}")
        return None
    try:
        build = _get(host, recipe, commit)
    except (Failure, OSError) as error:
        cause = as_failure(error).cause
        host.reporter.warn(f"No prebuilt archive can serve, so the compile comes first. {cause}")
        return None
    host.reporter.note(f"got {build.archive}, which matches its published checksum")
    return build


def choose(assets: list[Asset], tag: str, backend: str, facts: Facts) -> list[Asset]:
    """Return the archive for this machine, and then any that must be unpacked beside it."""
    processor = PROCESSORS.get(facts.cpu.architecture, facts.cpu.architecture)
    kind = {"cpu": "", "vulkan": "vulkan-", "cuda": r"cuda-[\d.]+-", "hip": r"rocm-[\d.]+-"}[
        backend
    ]
    pattern = re.compile(rf"llama-{tag}-bin-ubuntu-({kind}){processor}\.tar\.gz")
    uploaded = {asset.name: asset for asset in assets if asset.state == "uploaded"}
    toolkit_of = {
        name: version_in(match[1]) for name in uploaded if (match := pattern.fullmatch(name))
    }
    objections = []
    for name in sorted(toolkit_of, key=toolkit_of.__getitem__):  # an old one asks least of a driver
        parts = [name, f"cudart-{name}"] if backend == "cuda" else [name]
        objection = _objection_to(toolkit_of[name], backend, facts)
        if parts[-1] not in uploaded:
            objection = "its runtime libraries are not published"
        if not objection:
            return [uploaded[part] for part in parts]
        objections.append(f"{name} does not suit: {objection}.")
    none = f"The release {tag} has no archive for {backend} on {facts.cpu.architecture}."
    raise Failure(" ".join(objections) or none)


def unpack(archive: Path, folder: Path) -> None:
    """Unpack an archive's one flat folder. A link may only give a file there another name."""
    links = {}
    folder.mkdir(exist_ok=True)
    try:
        with tarfile.open(archive, "r|gz") as tar:
            for member in tar:
                if member.isdir():
                    continue
                name = _name_inside(member.name)
                if name and member.isfile() and (content := tar.extractfile(member)):
                    require_space(folder, member.size, archive.name)
                    write_file(folder / name, content, member.mode)
                elif name and (target := _target_of(member)):
                    links[name] = target
                else:
                    raise Failure(f"{archive.name} holds {member.name!r}, which is not safe.")
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise Failure(f"{archive.name} is damaged: {error}.") from None
    for name, target in links.items():  # last, so that nothing is written through one
        (folder / name).symlink_to(target)


def _name_inside(path: str) -> str | None:
    parts = PurePosixPath(path).parts
    return parts[1] if len(parts) == 2 and all(map(PLAIN_NAME.fullmatch, parts)) else None


def _target_of(member: tarfile.TarInfo) -> str | None:
    if member.islnk():
        return _name_inside(member.linkname)
    return member.linkname if member.issym() and PLAIN_NAME.fullmatch(member.linkname) else None


def _releases(host: Host, recipe: Recipe) -> str | None:
    """Return the address at which the source's releases are listed, if one is known."""
    spec, engine = recipe.spec, recipe.engine
    if spec.sha256:
        return None
    if spec.releases and spec.source == host.spec.engine.source:  # and not a server's own
        return spec.releases.rstrip("/")
    upstream = (None, engine.upstream, engine.upstream.removesuffix(".git"))
    return engine.releases if spec.source in upstream else None


def _objection_to(toolkit: tuple[int, ...], backend: str, facts: Facts) -> str | None:
    if backend == "cuda":
        cards = [version_in(card.compute_capability) for card in cards_for(backend, facts.gpus)]
        return toolkits.objection_to(toolkit, cards, version_in(facts.software.driver))
    if backend == "hip" and rocm_version()[:1] != toolkit[:1]:  # whose runtime is not packed
        return f"it needs ROCm {toolkit[0]}"
    return None


def _get(host: Host, recipe: Recipe, commit: str) -> Build:
    tags = Source(host, recipe.spec).tags_of(commit)
    tag = next(filter(TAG_WITH_ARCHIVES.fullmatch, tags), None)
    if tag is None:
        raise Failure(f"The commit {commit[:9]} has no release.")
    address = f"{_releases(host, recipe)}/tags/{tag}"
    host.reporter.progress(f"looking for an archive of {tag}")
    assets = choose(_assets_at(address, tag), tag, recipe.spec.backend, recipe.facts)
    remotes = [_remote(asset, address) for asset in assets]
    identity = build_id(recipe, commit)
    with new_folder(host.layout.builds / identity) as staging:
        for remote in remotes:
            arriving = host.layout.downloads / str(remote.sha256)
            download(remote, arriving / remote.name, host.reporter)
            host.reporter.progress(f"unpacking {remote.name}")
            try:
                unpack(arriving / remote.name, staging / "bin")
            finally:
                remove(arriving)
        build = Build(
            id=identity,
            engine=recipe.engine.name,
            commit=commit,
            label=tag,
            recipe=recipe.fingerprint,
            cmake={},
            cpu_features=tuple(names(features_of(recipe.facts.cpu))),
            features=_features_used(host, recipe, staging / "bin"),
            software=recipe.software,
            built_at=time.time(),
            compile_seconds=0,
            archive=remotes[0].name,
        )
        (staging / MANIFEST).write_text(codec.dumps(build, indent=1))
    return build


def _assets_at(address: str, tag: str) -> list[Asset]:
    try:
        with open_url(address, headers={"Accept": "application/vnd.github+json"}) as response:
            listed = json.loads(response.read(LONGEST_ANSWER))["assets"]
        assets = [codec.decode(Asset, dict(each)) for each in listed]
        for asset in assets:
            texts = (asset.name, asset.browser_download_url, asset.digest or "")
            if not (all(isinstance(text, str) for text in texts) and asset.size >= 0):
                raise ValueError
    except Refused as refusal:
        if refusal.status == HTTPStatus.NOT_FOUND:
            raise Failure(f"No archives of {tag} have been published.") from None
        if refusal.status in (HTTPStatus.FORBIDDEN, HTTPStatus.TOO_MANY_REQUESTS):
            limit = "GitHub limits the requests that one address may make in an hour."
            raise Failure(f"{refusal.cause} {limit}") from None
        raise
    except (*MISSHAPEN, http.client.HTTPException):
        raise Failure(f"{shown(address)} did not answer with a release.") from None
    return assets


def _remote(asset: Asset, listed_at: str) -> Remote:
    digest = re.fullmatch(f"sha256:({SHA256})", asset.digest or "")
    if not digest:
        raise Failure(f"{asset.name} has no published checksum.")
    if urlsplit(asset.browser_download_url).scheme not in ("https", urlsplit(listed_at).scheme):
        raise Failure(f"{asset.name} is not offered over HTTPS.")
    return Remote(asset.browser_download_url, asset.name, asset.size, sha256=digest[1])


def _features_used(host: Host, recipe: Recipe, programs: Path) -> tuple[str, ...]:
    """Start the server, which shows a library that it lacks and the CPU code that it picks."""
    for name in cmake.TARGETS:
        if not (programs / name).is_file():
            raise Failure(f"The archive has no {name}.")
    features = names(features_of(recipe.facts.cpu))
    server = programs / "llama-server"
    unused = in_build_sandbox(
        host, list[str], lambda: probe.unused_features(recipe.engine, server, features)
    )
    return tuple(name for name in features if name not in unused)
