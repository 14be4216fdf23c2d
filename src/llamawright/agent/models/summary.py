"""What a model's header tells whoever writes a host file for it."""

from dataclasses import dataclass

from ..spec import Kind
from .ollama_formats import OllamaOnly, has_a_faulty_tokenizer, ollama_only
from .shape import Shape

RANK_POOLING = 4


@dataclass(frozen=True)
class Summary:
    kind: Kind = "chat"
    trained_context: int = 0
    has_template: bool = True
    has_tools: bool = True  # in that template
    is_projector: bool = False
    pools_a_decoders_tokens: bool = False  # and does not take the last, as most such models do
    has_a_faulty_tokenizer: bool = False
    ollama_only: OllamaOnly | None = None


def summary_of(shape: Shape) -> Summary:
    has_template = "tokenizer.chat_template" in shape.header.metadata
    kind = _kind_of(shape)
    is_a_decoder = kind == "embedding" and not _is_an_encoder(shape)
    return Summary(
        kind=kind,
        pools_a_decoders_tokens=is_a_decoder and not shape.pools_its_last_token,
        trained_context=shape.trained_context,
        has_template=has_template,
        has_tools=has_template and not shape.lacks_tools,
        is_projector=shape.architecture == "clip",
        has_a_faulty_tokenizer=has_a_faulty_tokenizer(shape.header),
        ollama_only=ollama_only(shape.header),
    )


def _kind_of(shape: Shape) -> Kind:
    header = shape.header
    has_a_classifier = bool({"cls.weight", "cls.output.weight"} & header.tensors.keys())
    if shape.number("pooling_type") == RANK_POOLING or has_a_classifier:
        return "reranking"
    return "embedding" if shape.number("pooling_type") or _is_an_encoder(shape) else "chat"


def _is_an_encoder(shape: Shape) -> bool:
    return shape.header.metadata.get(f"{shape.architecture}.attention.causal") is False
