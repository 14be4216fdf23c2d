"""Hugging Face: listing a repository, and choosing its files."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from urllib.parse import quote, urljoin

from ..errors import Failure
from ..system.download import Refused, Remote, open_url
from .reference import HubReference, parts_of

HUB = "https://huggingface.co"
DEFAULT_QUANTISATION = "Q4_K_M"
COMPANIONS = re.compile(r"mmproj|imatrix|(^|[-_.])(mtp|draft)[-_.]", re.IGNORECASE)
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


def choose_gguf(files: Mapping[str, Remote], reference: HubReference) -> list[Remote]:
    """The parts of the wanted GGUF model; none if it has to be converted."""
    models = sorted({parts_of(path)[0] for path in files if path.endswith(".gguf")})
    if reference.file:
        matches = [path for path in models if path == parts_of(reference.file)[0]]
    else:
        main = [path for path in models if not COMPANIONS.search(PurePosixPath(path).name)] or models
        wanted = re.escape(reference.quantisation or DEFAULT_QUANTISATION)
        # Q4_K must not match Q4_K_M, nor F16 match BF16.
        named = re.compile(rf"(^|[-./_]){wanted}(-\d{{5}}-of-\d{{5}})?\.gguf$", re.IGNORECASE)
        matches = main if len(main) == 1 and not reference.quantisation else list(filter(named.search, main))
    if not matches:
        if not reference.file and files_to_convert(files):
            return []
        raise Failure(
            f"{reference.repository} has no {reference.file or reference.quantisation or DEFAULT_QUANTISATION}.",
            f"Choose one of: {', '.join(models)}" if models else "Choose a repository of GGUF or safetensors files.",
        )
    parts = parts_of(min(matches, key=lambda path: len(PurePosixPath(path).name)))  # Q4_K_M before UD-Q4_K_M
    if absent := [part for part in parts if part not in files]:
        raise Failure(f"{reference.repository} lacks the part {absent[0]}.")
    return [files[part] for part in parts]


def files_to_convert(files: Mapping[str, Remote]) -> list[Remote]:
    wanted = {path: file for path, file in files.items() if "/" not in path and path.endswith(CONVERTER_READS)}
    if any(path.startswith("model") and path.endswith(".safetensors") for path in wanted):
        wanted.pop("consolidated.safetensors", None)  # the same weights again
    complete = "config.json" in wanted and any(path.endswith(".safetensors") for path in wanted)
    return list(wanted.values()) if complete else []


def _checksum(text: str) -> str | None:
    return text if re.fullmatch(r"[0-9a-f]{40,64}", text) else None  # a gated listing may mask it
