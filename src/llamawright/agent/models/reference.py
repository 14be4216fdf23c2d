"""What a model source's text means, and the names of a split model's parts."""

import re
from dataclasses import dataclass
from typing import Literal

Kind = Literal["path", "upload", "url", "hub"]
UPLOAD = "upload:"
SPLIT = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")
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
    match = HUB.fullmatch(source)
    return HubReference(match[1], match[2], match[3]) if match else None


def parts_of(name: str) -> list[str]:
    """Every part's name, given any one of them."""
    split = SPLIT.search(name)
    if not split:
        return [name]
    return [f"{name[: split.start()]}-{n:05}-of-{split[1]}.gguf" for n in range(1, max(1, int(split[1])) + 1)]
