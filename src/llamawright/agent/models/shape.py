"""What a model's header says about its cost."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..errors import Failure
from ..store.state import Model
from .gguf import Header, read_header
from .reference import parts_of

BYTES_PER_ELEMENT = {
    "f32": 4,
    "f16": 2,
    "f8_e4m3": 1,
    "q8_0": 34 / 32,
    "q8_KV": 1,
    "q6_0": 26 / 32,
    "q5_1": 24 / 32,
    "q5_0": 22 / 32,
    "q4_1": 20 / 32,
    "q4_0": 18 / 32,
    "iq4_nl": 18 / 32,
}
MOST_LAYERS = 1024
LAST_TOKEN_POOLING = 3
# Where the header is silent, the engines know that one layer in this many has no sliding window.
WINDOW_PERIODS = {
    "gemma2": 2,
    "gemma3": 6,
    "gemma3n": 5,
    "gpt-oss": 2,
    "cohere2": 4,
    "exaone4": 4,
    "olmo2": 4,
}
# Likewise, that one layer in this many has attention, and the others are recurrent.
ATTENTION_PERIODS = {"qwen35": 4, "qwen35moe": 4, "qwen3next": 4}
LAYER_PREFIX = re.compile(r"blk\.(\d{1,9})\.")  # of a tensor's name


@dataclass(frozen=True)
class Shape:
    """A model's dimensions, and the sizes in bytes that follow from them."""

    header: Header

    @staticmethod
    def of(model: Model) -> "Shape":
        paths = [Path(model.mounts.get(part, part)) for part in parts_of(model.path)]
        return Shape.of_files(paths)

    @staticmethod
    def of_files(paths: Sequence[Path]) -> "Shape":
        headers = []
        for path in paths:
            status = path.stat()
            headers.append(_header_of(path, status.st_size, status.st_mtime_ns))
        return Shape.of_parts(headers)

    @staticmethod
    def of_parts(parts: Sequence[Header]) -> "Shape":
        """Join the headers of a model's parts. The first holds the metadata."""
        tensors: dict[str, int] = {}
        lengths: dict[str, tuple[int, ...]] = {}
        types = Counter[int]()
        for part in parts:
            tensors |= part.tensors
            lengths |= part.lengths
            types += part.types
        parameters = sum(part.parameters for part in parts)
        header = replace(parts[0], tensors=tensors, lengths=lengths, types=types)
        shape = Shape(replace(header, parameters=parameters))
        layers = shape.number("block_count")
        if layers > MOST_LAYERS:
            raise Failure(f"The model's header claims {layers} layers, which no model has.")
        return shape

    @property
    def architecture(self) -> str:
        return str(self.header.metadata.get("general.architecture", ""))

    @property
    def templates(self) -> list[str]:
        metadata = self.header.metadata
        return [str(metadata[key]) for key in metadata if key.startswith("tokenizer.chat_template")]

    @property
    def lacks_tools(self) -> bool:
        return bool(self.templates) and not show_tool_calls(self.templates)

    @property
    def pools_its_last_token(self) -> bool:
        """Whether it reads a text from left to right, and encodes it as its last token."""
        is_causal = self._value("attention.causal") is not False
        return is_causal and self.number("pooling_type") == LAST_TOKEN_POOLING

    @property
    def layers(self) -> int:
        """The count of layers, without those for multi-token prediction."""
        return max(0, self.number("block_count") - self.mtp_layers)

    @property
    def mtp_layers(self) -> int:
        return self.number("nextn_predict_layers")

    @property
    def trained_context(self) -> int:
        return self.number("context_length")

    @property
    def size(self) -> int:
        return sum(self.header.tensors.values())

    @property
    def expert_bytes(self) -> int:
        return sum(size for name, size in self.header.tensors.items() if "_exps" in name)

    @property
    def lookup_bytes(self) -> int:
        """The size of the tables of which a token reads only one row."""
        tensors = self.header.tensors
        tables: tuple[str, ...] = ("per_layer_token_embd.",)
        if "output.weight" in tensors:  # else the embeddings are the output layer too
            tables += ("token_embd.",)
        return sum(size for name, size in tensors.items() if name.startswith(tables))

    @property
    def experts_in_use(self) -> float:
        """The share of the experts that a token uses."""
        return min(1, self.number("expert_used_count") / (self.number("expert_count") or 1))

    @property
    def window(self) -> int:
        """The tokens in the sliding window, or 0 if there is none."""
        return self.number("attention.sliding_window")

    @property
    def recurrent_bytes(self) -> int:
        """The size of one slot's recurrent state."""
        kernel = self.number("ssm.conv_kernel")
        inner = self.number("ssm.inner_size")
        state = self.number("ssm.state_size")
        groups = self.number("ssm.group_count")
        convolution = max(0, kernel - 1) * (inner + 2 * groups * state)
        elements = convolution + state * inner
        without_attention = sum(1 for layer in range(self.layers) if not self._attends(layer))
        recurrent_layers = without_attention or self.layers
        return 4 * elements * recurrent_layers  # in f32

    def weights_read_per_token(self) -> int:
        """Return the bytes of weights that generating one token reads."""
        total = 0.0
        for name, size in self.header.tensors.items():
            layer = LAYER_PREFIX.match(name)
            if layer and int(layer[1]) >= self.layers:
                continue  # it is for multi-token prediction
            share = self.experts_in_use if "_exps" in name else 1
            total += size * share
        return int(total) - self.lookup_bytes

    def cache_read_per_token(
        self, depth: int, k_type: str | None = None, v_type: str | None = None
    ) -> int:
        """Return the bytes of KV cache that generating a token reads after `depth` others."""
        return self.cache_bytes(depth, min(depth, self.window), k_type, v_type)

    def cache_bytes(
        self, cells: int, window_cells: int, k_type: str | None, v_type: str | None
    ) -> int:
        """Return the size of a KV cache: `window_cells` in a layer with a window, else `cells`.

        Every layer counts in full unless it is known which ones have a sliding window.
        """
        k_bytes = _bytes_per_element(k_type)
        v_bytes = _bytes_per_element(v_type)
        unshared_layers = self.layers - self.number("attention.shared_kv_layers")
        caching_layers = [layer for layer in range(unshared_layers) if self._attends(layer)]
        if self.number("attention.key_length_mla"):  # one latent vector stands for both K and V
            width = self.number("attention.kv_lora_rank") + self.number("rope.dimension_count")
            return int(len(caching_layers) * cells * width * k_bytes)
        total = 0.0
        for layer in caching_layers:
            layer_cells = window_cells if self._is_windowed(layer) else cells
            key = self._head_length("key", layer) * k_bytes
            value = self._head_length("value", layer) * v_bytes
            total += layer_cells * self._cache_heads(layer) * (key + value)
        return int(total)

    def heads(self, layer: int = 0) -> int:
        return self.number("attention.head_count", layer)

    def number(self, key: str, layer: int = 0, default: int = 0) -> int:
        """Read a count from the architecture's metadata, which may give one for each layer."""
        value = self._value(key)
        if isinstance(value, list) and layer < len(value):
            value = value[layer]
        return max(0, value) if isinstance(value, int) else default

    def _cache_heads(self, layer: int) -> int:
        return self.number("attention.head_count_kv", layer, default=self.heads(layer))

    def _head_length(self, part: str, layer: int) -> int:
        """Return the elements in one head's `key` or `value`."""
        windowed_length = self.number(f"attention.{part}_length_swa")
        if windowed_length and self._is_windowed(layer):
            return windowed_length
        usual = self.number("embedding_length") // (self.heads(layer) or 1)
        return self.number(f"attention.{part}_length") or usual

    def _attends(self, layer: int) -> bool:
        if self._value("attention.recurrent_layers") is not None:
            return not self.number("attention.recurrent_layers", layer)
        usual_period = ATTENTION_PERIODS.get(self.architecture, 1)
        period = self.number("full_attention_interval") or usual_period
        return (layer + 1) % period == 0 and self._cache_heads(layer) > 0

    def _is_windowed(self, layer: int) -> bool:
        if not self.window:
            return False
        key = "attention.sliding_window_pattern"
        if isinstance(self._value(key), list):
            return bool(self.number(key, layer))
        period = self.number(key) or WINDOW_PERIODS.get(self.architecture, 1)
        return (layer + 1) % period != 0

    def _value(self, key: str) -> Any:
        return self.header.metadata.get(f"{self.architecture}.{key}")


def show_tool_calls(templates: Sequence[str]) -> bool:
    """Whether any of these chat templates shows the engine what a call looks like."""
    return any("tool_calls" in text for text in templates)


def _bytes_per_element(cache_type: str | None) -> float:
    """Look up a cache type's size. One that is unset or not listed counts as f16."""
    return BYTES_PER_ELEMENT.get(cache_type or "f16", BYTES_PER_ELEMENT["f16"])


@lru_cache(maxsize=64)
def _header_of(path: Path, size: int, modified: int) -> Header:
    """Read a file's header. `modified` is there so that a changed file is read again."""
    with path.open("rb") as file:
        return read_header(file, size, str(path))
