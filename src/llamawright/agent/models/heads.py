"""Heads that draft for one model: MTP, DFlash, DSpark and EAGLE-3, told by their headers."""

from collections.abc import Mapping
from dataclasses import replace

from ..engines import flags
from ..errors import BadInput, Failure
from ..spec import SEPARATE_HEADS, Role, ServerSpec, Speculation
from ..store.state import Model
from .shape import LAYER_PREFIX, Shape

BY_ARCHITECTURE: dict[str, Speculation] = {
    "eagle3": "eagle3",
    "dflash": "dflash",
    "dflash-draft": "dflash",
    "gemma4-assistant": "mtp",
    "gemma4_mtp": "mtp",
}
# Where a head gives the width of its model, in the first of these that it has.
TARGET_WIDTHS = (
    "target_hidden_size",
    "backbone_embedding_length",
    "embedding_length_out",
    "embedding_length",
)


def kind_of(shape: Shape) -> Speculation | None:
    """Name the speculation that a file is a head for. None for a whole model."""
    kind = BY_ARCHITECTURE.get(shape.architecture)
    if kind == "dflash" and "markov_w1.weight" in shape.header.tensors:
        return "dspark"
    if kind or not has_mtp_inside(shape):
        return kind
    # An exported head keeps its model's architecture and count of layers, but not those layers.
    layers = (LAYER_PREFIX.match(name) for name in shape.header.tensors)
    return None if any(layer and int(layer[1]) < shape.layers for layer in layers) else "mtp"


def has_mtp_inside(shape: Shape) -> bool:
    """Some files count the layers for MTP, and leave their weights out."""
    return bool(shape.mtp_layers) and any(".nextn." in name for name in shape.header.tensors)


def layout_of(head: Shape) -> str:
    """Name the arrangement of its tensors, which decides the engines that can load it."""
    is_deepseeks = head.number("hyper_connection.count")
    return f"{head.architecture} for deepseek4" if is_deepseeks else head.architecture


def suits(head: Shape, model: Shape) -> bool:
    """Whether the head reads hidden states as wide as the model's."""
    width = next(filter(None, map(head.number, TARGET_WIDTHS)), None)
    return width in (model.number("embedding_length"), model.number("embedding_length_out"))


def with_its_speculation(server: ServerSpec, models: Mapping[Role, Model]) -> ServerSpec:
    """Set `speculation` by the `draft` file, if that is a head and nothing else has chosen."""
    if server.speculation or flags.choose_speculation(server.args):
        return server
    return replace(server, speculation=_kind_of_the_draft(models))


def require_a_match(server: ServerSpec, models: Mapping[Role, Model]) -> None:
    """Refuse a head that is made for another kind of speculation."""
    kind = _kind_of_the_draft(models)
    asked = server.speculation
    if not kind or asked in (None, kind) or (asked, kind) == ("dflash", "dspark"):
        return
    if kind in SEPARATE_HEADS or asked in SEPARATE_HEADS:
        raise BadInput(
            f"`speculation` is {asked}, but {models['draft'].name} is a head for {kind}.",
            f"Set `speculation: {kind}`, or choose another `draft`.",
        )


def _kind_of_the_draft(models: Mapping[Role, Model]) -> Speculation | None:
    try:
        return kind_of(Shape.of(models["draft"])) if "draft" in models else None
    except (Failure, OSError):  # the engine has the last word on a file
        return None
