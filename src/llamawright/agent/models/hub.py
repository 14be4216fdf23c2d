"""Hugging Face: listing a repository, and choosing its files."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from http import HTTPStatus
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote, urljoin

from ..errors import Failure
from ..host import Host
from ..spec import SEPARATE_HEADS
from ..system.download import Refused, Remote, open_patiently
from .reference import HubReference, parts_of

HUB = "https://huggingface.co"
DEFAULT_QUANTISATION = "Q4_K_M"
NO_MODEL = re.compile(r"mmproj|imatrix", re.IGNORECASE)
DRAFT_WORD = re.compile(r"(?<![a-z0-9])(mtp|draft|dflash|eagle3|dspark)[-_.]", re.IGNORECASE)
# A name may have two of these words, as in `dflash-draft`. Unless one is asked for, the first wins.
DRAFT_KINDS = ("mtp", *SEPARATE_HEADS, "draft")
BITS = re.compile(
    r"(?:^|[-._])(?:[IT]?Q|B?F|MXFP|NVFP)(\d+)(?:_\w+)?(?:-mtp)?\.gguf$", re.IGNORECASE
)
PART_NUMBER = re.compile(r"-\d{5}-of-\d{5}")
POOLING = "1_Pooling/config.json"
CONVERTER_READS = (".safetensors", ".json", ".txt", ".model", ".tiktoken", ".jinja")
NEXT_PAGE = re.compile(r'<([^>]+)>;\s*rel="next"')  # in a Link header
UNSEEN = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


class NotThere(Failure):
    """The repository lacks the file."""


def list_files(
    host: Host, reference: HubReference, revision: str, token: str | None
) -> dict[str, Remote]:
    """List every file of a repository, by its path."""
    base = (host.spec.hf_endpoint or os.environ.get("HF_ENDPOINT") or HUB).rstrip("/")
    authorization = f"Bearer {token}" if token else None
    revision = quote(revision, safe="")
    files_url = f"{base}/{reference.repository}/resolve/{revision}"
    page = f"{base}/api/models/{reference.repository}/tree/{revision}?recursive=true"
    files = {}
    while page.startswith(f"{base}/"):  # the token follows no link to another host
        with open_patiently(page, authorization, host.reporter) as response:
            try:
                for entry in json.load(response):
                    if entry["type"] == "file":
                        files[entry["path"]] = _remote_of(entry, files_url, authorization)
            except (ValueError, KeyError, TypeError):
                raise Failure(
                    f"{base} did not answer with a list of files.", "Check `hf_endpoint`."
                ) from None
            next_page = NEXT_PAGE.search(response.headers.get("Link", ""))
        if not next_page:
            break
        page = urljoin(page, next_page[1])
    return files


def explain(refusal: Refused, reference: HubReference) -> Failure:
    """Add the likely causes to a refusal that means the repository cannot be had."""
    if refusal.status == HTTPStatus.TOO_MANY_REQUESTS:
        return Failure(
            refusal.cause,
            "Try again in five minutes. The Hub allows more requests with a token: "
            "set $HF_TOKEN, or `hf_token`, on the controller.",
        )
    if refusal.status not in UNSEEN:
        return refusal
    return Failure(
        f"{refusal.cause} {reference.repository} is misspelt, private or gated.",
        "For a gated model, accept its terms on the Hub and set $HF_TOKEN, or `hf_token`, "
        "on the controller.",
    )


def quantisation_of(reference: HubReference, projector: bool) -> str:
    default = "F16" if projector else DEFAULT_QUANTISATION
    return reference.quantisation or default


def gguf_models(files: Mapping[str, Remote]) -> list[str]:
    """List the GGUF models among the files, each by the path of its first part."""
    return sorted({parts_of(path)[0] for path in files if path.endswith(".gguf")})


def main_models(files: Mapping[str, Remote]) -> list[str]:
    """List the models without projectors and drafts, or else the drafts."""
    drafts = draft_models(files)
    return [path for path in _language_models(files) if path not in drafts] or drafts


def draft_models(files: Mapping[str, Remote]) -> list[str]:
    """List the models that only guess tokens for another.

    A whole model that includes its MTP layers may say so in its name too, though not first. Its
    size tells it from a draft.
    """
    models = _language_models(files)
    sizes = {path: _size_of(files, path) for path in models}
    plain_sizes = [sizes[path] for path in models if not DRAFT_WORD.search(_name_of(path))]
    smallest_whole = min(plain_sizes, default=0) / 2
    drafts = []
    for path in models:
        word = DRAFT_WORD.search(_name_of(path))
        if word and (word.start() == 0 or sizes[path] < smallest_whole):
            drafts.append(path)
    return drafts


def drafts_by_kind(files: Mapping[str, Remote], quantisation: str) -> dict[str, list[str]]:
    """Sort the drafts by the kind that their names claim, each kind's best file first.

    That is the one of this quantisation, then one whose name has none, then the nearest in bits.
    """
    wanted = _bits_of(f"{quantisation}.gguf") or 0

    def rank(path: str) -> tuple[bool, int, int, int]:
        bits = _bits_of(path)
        distance = -1 if bits is None else abs(bits - wanted)
        return not _is_of(path, quantisation), distance, path.count("/"), len(path)

    by_kind: dict[str, list[str]] = {kind: [] for kind in DRAFT_KINDS}
    for path in sorted(draft_models(files), key=rank):
        words = {word.lower() for word in DRAFT_WORD.findall(_name_of(path))}
        by_kind[next(kind for kind in DRAFT_KINDS if kind in words)].append(path)
    return {kind: paths for kind, paths in by_kind.items() if paths}


def quantisation_in(name: str) -> str:
    """Return the quantisation that ends a file's name, or else the default."""
    ending = BITS.search(_name_of(name))
    return ending[0].removesuffix(".gguf").lstrip("-._") if ending else DEFAULT_QUANTISATION


def choose_gguf(
    files: Mapping[str, Remote],
    reference: HubReference,
    projector: bool = False,
    draft: bool = False,
    head: str | None = None,
) -> list[Remote]:
    """Return the parts of the wanted GGUF model, or none if it has to be converted."""
    models = gguf_models(files)
    if reference.file:
        matches = [path for path in models if path == parts_of(reference.file)[0]]
    elif draft and (drafts := drafts_by_kind(files, quantisation_of(reference, projector))):
        matches = drafts.get(head or next(iter(drafts)), drafts.get("draft", []))[:1]
    else:  # a small whole model makes a draft too, and a head's own repository may not mark it
        matches = _of_quantisation(_for_role(files, projector), reference, projector)
    if matches:
        # The shortest name, so Q4_K_M comes before UD-Q4_K_M.
        return parts_in(files, min(matches, key=lambda path: len(_name_of(path))))
    if not (reference.file or head) and files_to_convert(files):
        return []
    wanted = reference.file or quantisation_of(reference, projector)
    if head and (draft_models(files) or not models):
        wanted = f"{head} head in GGUF"
    if projector:
        wanted += " projector"
    cause = f"{reference.repository} has no {wanted}."
    if not models:
        raise NotThere(cause, "Choose a repository of GGUF or safetensors files.")
    sources = [f"hf:{reference.repository}/{path}" for path in models]
    raise NotThere(cause, "\n  ".join(["Choose one of these:", *sources]))


def parts_in(files: Mapping[str, Remote], model: str) -> list[Remote]:
    """Return every part of a model, given the path of one."""
    if absent := [part for part in parts_of(model) if part not in files]:
        raise NotThere(f"The repository lacks the part {absent[0]}.")
    return [files[part] for part in parts_of(model)]


def files_to_convert(files: Mapping[str, Remote]) -> list[Remote]:
    """Return the files that the converter reads, or none if they do not make a whole model."""
    wanted = {
        path: file
        for path, file in files.items()
        if "/" not in path and path.endswith(CONVERTER_READS)
    }
    weights = [path for path in wanted if path.endswith(".safetensors")]
    if not weights or "config.json" not in wanted:
        return []
    if any(path.startswith("model") for path in weights):
        wanted.pop("consolidated.safetensors", None)  # the same weights again
    if POOLING in files:  # it tells the converter that this is an embedding model, and what kind
        wanted[POOLING] = replace(files[POOLING], name=POOLING)
    return list(wanted.values())


def _language_models(files: Mapping[str, Remote]) -> list[str]:
    return [path for path in gguf_models(files) if not NO_MODEL.search(_name_of(path))]


def _name_of(path: str) -> str:
    return PART_NUMBER.sub("", PurePosixPath(path).name)


def _size_of(files: Mapping[str, Remote], model: str) -> int:
    return sum(files[part].size or 0 for part in parts_of(model) if part in files)


def _for_role(files: Mapping[str, Remote], projector: bool) -> list[str]:
    if projector:
        return [path for path in gguf_models(files) if "mmproj" in path.lower()]
    return main_models(files)


def _of_quantisation(candidates: list[str], reference: HubReference, projector: bool) -> list[str]:
    if len(candidates) == 1 and not reference.quantisation:
        return candidates
    return [path for path in candidates if _is_of(path, quantisation_of(reference, projector))]


def _is_of(path: str, quantisation: str) -> bool:
    """Q4_K must not match Q4_K_M, nor F16 match BF16."""
    ending = rf"(^|[-._]){re.escape(quantisation)}(-mtp)?\.gguf$"
    return bool(re.search(ending, _name_of(path), re.IGNORECASE))


def _bits_of(path: str) -> int | None:
    ending = BITS.search(_name_of(path))
    return int(ending[1]) if ending else None


def _remote_of(entry: Any, files_url: str, authorization: str | None) -> Remote:
    """Read one file's entry in a listing."""
    in_lfs = "lfs" in entry
    return Remote(
        url=f"{files_url}/{quote(entry['path'])}",
        name=PurePosixPath(entry["path"]).name,
        size=entry["size"],
        sha256=_checksum(entry["lfs"]["oid"]) if in_lfs else None,
        git_sha1=None if in_lfs else _checksum(entry["oid"]),
        authorization=authorization,
    )


def _checksum(text: str) -> str | None:
    return text if re.fullmatch(r"[0-9a-f]{40,64}", text) else None  # a gated listing may mask it
