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
from ..system.download import Refused, Remote, open_patiently
from .reference import HubReference, parts_of

HUB = "https://huggingface.co"
DEFAULT_QUANTISATION = "Q4_K_M"
NO_MODEL = re.compile(r"mmproj|imatrix", re.IGNORECASE)
DRAFT_WORD = re.compile(r"(?<![a-z0-9])(mtp|draft|dflash|eagle3|dspark)[-_.]", re.IGNORECASE)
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


def choose_gguf(
    files: Mapping[str, Remote],
    reference: HubReference,
    projector: bool = False,
    draft: bool = False,
) -> list[Remote]:
    """Return the parts of the wanted GGUF model, or none if it has to be converted."""
    models = gguf_models(files)
    if reference.file:
        matches = [path for path in models if path == parts_of(reference.file)[0]]
    else:
        matches = _of_quantisation(_for_role(files, projector, draft), reference, projector)
    if matches:
        # The shortest name, so Q4_K_M comes before UD-Q4_K_M.
        return parts_in(files, min(matches, key=lambda path: len(_name_of(path))))
    if not reference.file and files_to_convert(files):
        return []
    wanted = reference.file or quantisation_of(reference, projector)
    if projector:
        wanted += " projector"
    cause = f"{reference.repository} has no {wanted}."
    if not models:
        raise NotThere(cause, "Choose a repository of GGUF or safetensors files.")
    raise NotThere(cause, f"Choose one of: {', '.join(models)}")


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


def _for_role(files: Mapping[str, Remote], projector: bool, draft: bool) -> list[str]:
    """List the models that could serve. A small whole model makes a draft too."""
    if projector:
        return [path for path in gguf_models(files) if "mmproj" in path.lower()]
    if draft and (drafts := draft_models(files)):
        return drafts
    return main_models(files)


def _of_quantisation(candidates: list[str], reference: HubReference, projector: bool) -> list[str]:
    if len(candidates) == 1 and not reference.quantisation:
        return candidates
    quantisation = re.escape(quantisation_of(reference, projector))
    # Q4_K must not match Q4_K_M, nor F16 match BF16.
    ending = re.compile(rf"(^|[-._]){quantisation}(-mtp)?\.gguf$", re.IGNORECASE)
    return [path for path in candidates if ending.search(_name_of(path))]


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
