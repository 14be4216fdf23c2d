"""A model's shape from its header alone, wherever the file is and before any download."""

import http.client
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..errors import Failure
from ..host import Host
from ..spec import ModelSource
from ..system.download import Refused, Remote, Unreachable, open_url, shown, whole_length
from . import hub, on_host
from .gguf import CutShort, Header, read_header
from .hub import files_to_convert
from .reference import kind_of, parse_hub
from .shape import Shape
from .store import find_model, no_source_worked, remotes_at

# Each type's number in GGUF, and its usual bits for a weight.
TYPES = {"Q4_K_M": (12, 4.9), "Q5_K_M": (13, 5.7), "Q6_K": (14, 6.57), "Q8_0": (8, 8.5)}
KEYS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "vocab_size": "vocab_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.value_length": "head_dim",
}
LARGEST_CONFIG = 1 << 20
FIRST_RANGE = 1 << 18  # bytes
LARGEST_RANGE = 1 << 22
RANGE_GROWTH = 4


def shapes_of(files: Mapping[str, Remote]) -> dict[str, Shape]:
    """Estimate one for each usual type. Experts and sliding windows count in full."""
    config = _config(files["config.json"])
    weights = [file for file in files_to_convert(files) if file.name.endswith(".safetensors")]
    bytes_each = 4 if "float32" in (config.get("torch_dtype"), config.get("dtype")) else 2
    parameters = sum(file.size or 0 for file in weights) // bytes_each
    config |= config.get("text_config") or {}
    metadata = {f"model.{key}": config[theirs] for key, theirs in KEYS.items() if theirs in config}
    metadata["general.architecture"] = "model"
    shapes = {}
    for name, (kind, bits) in TYPES.items():
        size = int(parameters * bits / 8)
        header = Header(metadata, {"blk.0.weights": size}, parameters, Counter({kind: size}))
        shapes[name] = Shape.of_parts([header])
    return shapes


def _config(file: Remote) -> dict[str, Any]:
    with open_url(file.url, file.authorization, {}) as response:
        try:
            return dict(json.loads(response.read(LARGEST_CONFIG)))
        except (ValueError, TypeError):
            raise Failure("The repository's config.json is not a model's.") from None


def shape_of(host: Host, sources: Sequence[ModelSource], hub_token: str | None) -> Shape | None:
    """Return the shape of the stored model, or else of the first source that can be read.

    None if no source can be read. Getting the model will then say why.
    """
    with suppress(Failure, OSError):
        if model := find_model(host, sources):
            return Shape.of(model)
    for source in sources:
        with suppress(Failure, OSError):
            return shape_at(host, source, hub_token)
    return None


def require_a_source(host: Host, sources: Sequence[ModelSource], hub_token: str | None) -> None:
    """Fail if it is plain already that none of the sources will give the model."""
    if find_model(host, sources):
        return
    failures = []
    for source in sources:
        failure = _certain_failure(host, source, hub_token)
        if failure is None:
            return
        failures.append(failure)
    raise no_source_worked(sources, failures)


def _certain_failure(host: Host, source: ModelSource, hub_token: str | None) -> Failure | None:
    if kind_of(source.source) == "path":
        return on_host.fault_of(host, source)
    try:
        shape_at(host, source, hub_token)
    except (CutShort, hub.NotThere) as failure:
        return failure
    except Refused as refusal:
        if refusal.status in hub.UNSEEN:
            reference = parse_hub(source.source)
            return hub.explain(refusal, reference) if reference else refusal
    except (Failure, OSError):
        pass  # the download is more patient, and a newer engine may read what we cannot
    return None


def shape_at(host: Host, source: ModelSource, hub_token: str | None) -> Shape:
    """Read the shape of one source. An upload, or weights to convert, have none yet."""
    if kind_of(source.source) == "path":
        return Shape.of_files(on_host.paths_of(host, source))
    if kind_of(source.source) == "url":
        return shape_of_remotes(remotes_at(source.source))
    if reference := parse_hub(source.source):
        files = hub.list_files(host, reference, source.revision, hub_token)
        if remotes := hub.choose_gguf(
            files, reference, source.projector, source.draft, source.head
        ):
            return shape_of_remotes(remotes)
    raise Failure(f"{source.source} has no GGUF header to read yet.")


def shape_of_remotes(remotes: Sequence[Remote]) -> Shape:
    return Shape.of_parts([_header_at(remote) for remote in remotes])


def _header_at(remote: Remote) -> Header:
    file = _Ranges(remote)
    try:
        return read_header(file, file.size, remote.name)
    finally:
        file.close()


class _Ranges:
    """A remote file, fetched a growing range at a time.

    If the server ignores ranges, we hang up once the header is read.
    """

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._position = 0
        self._span = FIRST_RANGE
        self._response = self._next_range()
        self.size = remote.size or whole_length(self._response)
        if not self.size:
            raise Failure(f"{shown(remote.url)} does not tell its size.")

    def read(self, count: int) -> bytes:
        data = self._read(count)
        while len(data) < count and self._response.status == http.client.PARTIAL_CONTENT:
            self.close()
            with suppress(Refused):  # past the end
                self._response = self._next_range()
            more = self._read(count - len(data))
            if not more:
                break
            data += more
        return data

    def close(self) -> None:
        self._response.close()

    def _read(self, count: int) -> bytes:
        try:
            data = bytes(self._response.read(count))
        except (OSError, http.client.HTTPException):
            raise Unreachable(f"Reading {shown(self._remote.url)} broke off.") from None
        self._position += len(data)
        return data

    def _next_range(self) -> Any:
        """Request the range that starts at the present position."""
        last_byte = self._position + self._span - 1
        headers = {"Range": f"bytes={self._position}-{last_byte}"}
        self._span = min(RANGE_GROWTH * self._span, LARGEST_RANGE)
        return open_url(self._remote.url, self._remote.authorization, headers)
