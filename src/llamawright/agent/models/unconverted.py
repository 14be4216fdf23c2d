"""The shapes that a repository of safetensors would have once converted, from its config.json."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..errors import Failure
from ..system.download import Remote, open_url
from .gguf import Header
from .hub import files_to_convert
from .shape import Shape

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
