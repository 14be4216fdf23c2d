"""Reading Ollama's store: a manifest for each name, whose layers are files named by checksum."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import Failure, as_failure
from .shape import Shape
from .summary import Summary, summary_of

LAYER = "application/vnd.ollama.image."
DIGEST = re.compile(r"sha256[:-]([0-9a-f]{64})")
USUAL_PLACE = ("registry.ollama.ai", "library")
WEIGHTS = ("model", "projector", "adapter", "draft")
OF_NO_EFFECT = ("license", "embed")
LARGEST_TEXT = 1 << 22


@dataclass(frozen=True)
class Weights:
    """One GGUF file of a model."""

    source: str
    summary: Summary


@dataclass
class OllamaModel:
    name: str  # as `ollama list` has it
    files: dict[str, Weights] = field(default_factory=dict)  # by the kind of layer
    system: str = field(default="", repr=False)
    template: str = ""  # in Go's language
    renderer: str = ""  # code in Ollama that stands for a template
    parameters: dict[str, Any] = field(default_factory=dict)
    messages: list[dict[str, str]] = field(default_factory=list, repr=False)
    unread: list[str] = field(default_factory=list)  # kinds of layer
    parent: str = ""  # the model that it was made from
    fault: str = ""  # why it cannot be brought over


def has_models(store: Path) -> bool:
    """Raises PermissionError where that cannot be told."""
    try:
        return any((store / "manifests").iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return False


def models_in(store: Path) -> list[OllamaModel]:
    """List every model. One that is damaged has a `fault`, and does not hide the others."""
    models = []
    for manifest in sorted((store / "manifests").glob("*/*/*/[!.]*")):
        model = OllamaModel(_name_of(manifest))
        try:
            _read(store, manifest, model)
        except (Failure, OSError) as error:
            model.fault = as_failure(error).cause
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            model.fault = f"{manifest}, or a file that it names, is damaged."
        models.append(model)
    return models


def full_name(name: str) -> str:
    """Spell a name as `ollama list` would, but in lower case, since Ollama ignores the case."""
    name = re.sub(r"^(https?://)?((registry\.)?ollama\.(ai|com)/)?(library/)?", "", name.lower())
    return name if ":" in name.rpartition("/")[2] else f"{name}:latest"


def _name_of(manifest: Path) -> str:
    *place, model, tag = manifest.parts[-4:]
    for usual in USUAL_PLACE:
        if place[0].lower() != usual:
            break
        del place[0]
    return f"{'/'.join([*place, model])}:{tag}"


def _read(store: Path, manifest: Path, model: OllamaModel) -> None:
    top = json.loads(_text_of(manifest))
    config = json.loads(_text_of(_blob(store, top["config"])))
    if config.get("remote_host"):
        raise Failure(f"It runs at {config['remote_host']}, and has no file here.")
    model.renderer = str(config.get("renderer") or "")
    for layer in top["layers"] or ():
        kind = layer["mediaType"].removeprefix(LAYER)
        if kind == "tensor":
            raise Failure("It is stored as single tensors, and not as a GGUF file.")
        _take(model, kind, _blob(store, layer))
        if kind == "model" and not DIGEST.search(str(layer.get("from"))):
            model.parent = str(layer.get("from") or "")
    if "model" not in model.files:
        raise Failure("It has no GGUF file.")


def _take(model: OllamaModel, kind: str, blob: Path) -> None:
    if kind in WEIGHTS and kind not in model.files:
        model.files[kind] = Weights(str(blob), summary_of(Shape.of_files([blob])))
    elif kind == "system":
        model.system = _text_of(blob)
    elif kind in ("template", "prompt"):
        model.template = _text_of(blob)
    elif kind == "params":
        model.parameters = dict(json.loads(_text_of(blob)))
    elif kind == "messages":
        model.messages = [
            {"role": str(each["role"]), "content": str(each["content"])}
            for each in json.loads(_text_of(blob))
        ]
    elif kind not in OF_NO_EFFECT:
        model.unread.append(kind)


def _blob(store: Path, layer: dict[str, str]) -> Path:
    digest = DIGEST.fullmatch(layer["digest"])
    if not digest:
        raise ValueError(layer["digest"])
    return store / "blobs" / f"sha256-{digest[1]}"


def _text_of(path: Path) -> str:
    """Follow no link: root may be reading, and the store's owner could point one anywhere."""
    if path.is_symlink() or (path.exists() and not path.is_file()):
        raise Failure(f"{path} is not a plain file.")
    if path.stat().st_size > LARGEST_TEXT:
        raise ValueError(path)
    return path.read_bytes().decode(errors="replace")
