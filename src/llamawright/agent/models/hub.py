"""Hugging Face: listing a repository, and choosing its files."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from urllib.parse import quote, urljoin

from ..errors import Failure
from ..system.download import Refused, Remote, open_url
from .reference import HubReference, parts_of

HUB = "https://huggingface.co"
DEFAULT_QUANTISATION = "Q4_K_M"
COMPANIONS = re.compile(r"mmproj|imatrix|(^|[-_.])(mtp|draft)[-_.]", re.IGNORECASE)
POOLING = "1_Pooling/config.json"
CONVERTER_READS = (".safetensors", ".json", ".txt", ".model", ".tiktoken", ".jinja")


def list_files(reference: HubReference, revision: str, endpoint: str | None, token: str | None) -> dict[str, Remote]:
    base = (endpoint or os.environ.get("HF_ENDPOINT") or HUB).rstrip("/")
    authorization = f"Bearer {token}" if token else None
    revision = quote(revision, safe="")
    page = f"{base}/api/models/{reference.repository}/tree/{revision}?recursive=true"
    files = {}
    while page.startswith(f"{base}/"):  # the token follows no link to another host
        with open_url(page, authorization) as response:
            try:
                for entry in (each for each in json.load(response) if each["type"] == "file"):
                    files[entry["path"]] = Remote(
                        url=f"{base}/{reference.repository}/resolve/{revision}/{quote(entry['path'])}",
                        name=PurePosixPath(entry["path"]).name,
                        size=entry["size"],
                        sha256=_checksum(entry["lfs"]["oid"]) if "lfs" in entry else None,
                        git_sha1=None if "lfs" in entry else _checksum(entry["oid"]),
                        authorization=authorization,
                    )
            except (ValueError, KeyError, TypeError):
                raise Failure(f"{base} did not answer with a list of files.", "Check `hf_endpoint`.") from None
            onward = re.search(r'<([^>]+)>;\s*rel="next"', response.headers.get("Link", ""))
        page = urljoin(page, onward[1]) if onward else ""
    return files


def explain(refusal: Refused, reference: HubReference) -> Failure:
    if refusal.status not in (401, 403, 404):
        return refusal
    return Failure(
        f"{refusal.cause} {reference.repository} is misspelt, private or gated.",
        "For a gated model, accept its terms on the Hub and set $HF_TOKEN, or `hf_token`, on the controller.",
    )


def quantisation_of(reference: HubReference, projector: bool) -> str:
    return reference.quantisation or ("F16" if projector else DEFAULT_QUANTISATION)


def gguf_models(files: Mapping[str, Remote]) -> list[str]:
    """Each by its first part."""
    return sorted({parts_of(path)[0] for path in files if path.endswith(".gguf")})


def main_models(models: list[str]) -> list[str]:
    return [path for path in models if not COMPANIONS.search(PurePosixPath(path).name)] or models


def choose_gguf(files: Mapping[str, Remote], reference: HubReference, projector: bool = False) -> list[Remote]:
    """The parts of the wanted GGUF model; none if it has to be converted."""
    models, quantisation = gguf_models(files), quantisation_of(reference, projector)
    if reference.file:
        matches = [path for path in models if path == parts_of(reference.file)[0]]
    else:
        main = [path for path in models if "mmproj" in path.lower()] if projector else main_models(models)
        wanted = re.escape(quantisation)
        # Q4_K must not match Q4_K_M, nor F16 match BF16.
        named = re.compile(rf"(^|[-./_]){wanted}(-\d{{5}}-of-\d{{5}})?\.gguf$", re.IGNORECASE)
        matches = main if len(main) == 1 and not reference.quantisation else list(filter(named.search, main))
    if not matches:
        if not reference.file and files_to_convert(files):
            return []
        raise Failure(
            f"{reference.repository} has no {reference.file or quantisation}{' projector' * projector}.",
            f"Choose one of: {', '.join(models)}" if models else "Choose a repository of GGUF or safetensors files.",
        )
    return parts_in(files, min(matches, key=lambda path: len(PurePosixPath(path).name)))  # Q4_K_M before UD-Q4_K_M


def parts_in(files: Mapping[str, Remote], model: str) -> list[Remote]:
    if absent := [part for part in parts_of(model) if part not in files]:
        raise Failure(f"The repository lacks the part {absent[0]}.")
    return [files[part] for part in parts_of(model)]


def files_to_convert(files: Mapping[str, Remote]) -> list[Remote]:
    wanted = {path: file for path, file in files.items() if "/" not in path and path.endswith(CONVERTER_READS)}
    if any(path.startswith("model") and path.endswith(".safetensors") for path in wanted):
        wanted.pop("consolidated.safetensors", None)  # the same weights again
    if POOLING in files:  # which tells the converter that it is an embedding model, and of which kind
        wanted[POOLING] = replace(files[POOLING], name=POOLING)
    complete = "config.json" in wanted and any(path.endswith(".safetensors") for path in wanted)
    return list(wanted.values()) if complete else []


def _checksum(text: str) -> str | None:
    return text if re.fullmatch(r"[0-9a-f]{40,64}", text) else None  # a gated listing may mask it
