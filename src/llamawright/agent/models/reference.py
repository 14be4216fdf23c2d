"""What a model source's text means, and the names of a split model's parts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..spec import ModelSource

Kind = Literal["path", "upload", "url", "hub"]
UPLOAD = "upload:"
SPLIT = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
BLOB = re.compile(r".*/blobs/sha256-(?P<checksum>[0-9a-f]{64})")  # one of Ollama's
HUB = re.compile(r"hf:(\w[\w.-]*/\w[\w.-]*)(?::([\w.-]+)|/(.+\.gguf))?")


@dataclass(frozen=True)
class HubReference:
    repository: str
    quantisation: str | None
    file: str | None


def kind_of(source: str) -> Kind:
    if source.startswith("hf:"):
        return "hub"
    if source.startswith(UPLOAD):
        return "upload"
    return "url" if source.startswith(("http://", "https://")) else "path"


def parse_hub(source: str) -> HubReference | None:
    """Read `hf:OWNER/REPO`, with `:QUANT` or `/FILE` if it has one. None for any other text."""
    match = HUB.fullmatch(source)
    if not match:
        return None
    repository, quantisation, file = match.groups()
    if quantisation and quantisation.endswith(".gguf"):  # a file's name, after the colon
        quantisation, file = None, quantisation
    return HubReference(repository, quantisation, file)


def repository_of(sources: Sequence[ModelSource]) -> tuple[str, str] | None:
    """Return the repository and revision of the first source that is on the Hub."""
    for source in sources:
        if reference := parse_hub(source.source):
            return reference.repository, source.revision
    return None


def stem_of(name: str) -> str:
    """Leave out a file's suffix, and its number among a model's parts."""
    return SPLIT.sub("", name).removesuffix(".gguf")


def parts_of(name: str) -> list[str]:
    """List the name of every part of a model, given any one of them."""
    split = SPLIT.search(name)
    if not split:
        return [name]
    stem = name[: split.start()]
    count = max(1, int(split[1]))
    return [f"{stem}-{number:05}-of-{split[1]}.gguf" for number in range(1, count + 1)]
