"""What a model's header says about its cost."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from ..errors import Failure
from ..state import Model
from .gguf import Header, read_header
from .reference import parts_of

BYTES_PER_ELEMENT = {"f32": 4, "f8_e4m3": 1, "q8_0": 34 / 32, "q8_KV": 1, "q6_0": 26 / 32, "q5_1": 24 / 32}
BYTES_PER_ELEMENT |= {"q5_0": 22 / 32, "q4_1": 20 / 32, "q4_0": 18 / 32, "iq4_nl": 18 / 32}
MOST_LAYERS = 1024
# Where the header is silent, the engines know that one layer in this many has no sliding window.
WINDOW_PERIODS = {"gemma2": 2, "gemma3": 6, "gemma3n": 5, "gpt-oss": 2, "cohere2": 4, "exaone4": 4, "olmo2": 4}
ATTENTION_PERIODS = dict.fromkeys(("qwen35", "qwen35moe", "qwen3next"), 4)


@dataclass(frozen=True)
class Shape:
    header: Header

    @staticmethod
    def of(model: Model) -> "Shape":
        return Shape.of_files([Path(model.mounts.get(part, part)) for part in parts_of(model.path)])

    @staticmethod
    def of_files(paths: Sequence[Path]) -> "Shape":
        return Shape.of_parts([_header_of(path, path.stat().st_size, path.stat().st_mtime_ns) for path in paths])

    @staticmethod
    def of_parts(parts: Sequence[Header]) -> "Shape":
        tensors = {name: size for each in parts for name, size in each.tensors.items()}
        types = sum((each.types for each in parts), Counter[int]())
        shape = Shape(Header(parts[0].metadata, tensors, sum(each.parameters for each in parts), types))
        if shape.number("block_count") > MOST_LAYERS:
            raise Failure(f"The model's header claims {shape.number('block_count')} layers, which no model has.")
        return shape

    @property
    def architecture(self) -> str:
        return str(self.header.metadata.get("general.architecture", ""))

    @property
    def lacks_tools(self) -> bool:
        """Whether it has a chat template, and none with a place for tools."""
        templates = [
            str(text) for key, text in self.header.metadata.items() if key.startswith("tokenizer.chat_template")
        ]
        return bool(templates) and not any("tool" in text for text in templates)

    @property
    def layers(self) -> int:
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
        """Only one row of a lookup table is read for a token, unless it is also the output layer."""
        tensors = self.header.tensors
        tables = ("per_layer_token_embd.", *(["token_embd."] if "output.weight" in tensors else []))
        return sum(size for name, size in tensors.items() if name.startswith(tables))

    @property
    def experts_in_use(self) -> float:
        return min(1, self.number("expert_used_count") / (self.number("expert_count") or 1))

    def weights_read_per_token(self) -> int:
        total = 0.0
        for name, size in self.header.tensors.items():
            layer = re.match(r"blk\.(\d{1,9})\.", name)
            if not (layer and int(layer[1]) >= self.layers):
                total += size * (self.experts_in_use if "_exps" in name else 1)
        return int(total) - self.lookup_bytes

    def cache_read_per_token(self, depth: int, k_type: str | None = None, v_type: str | None = None) -> int:
        return self.cache_bytes(depth, min(depth, self.window), k_type, v_type)

    @property
    def window(self) -> int:
        return self.number("attention.sliding_window")

    def cache_bytes(self, cells: int, window_cells: int, k_type: str | None, v_type: str | None) -> int:
        """Sliding windows count in full unless it is known which layers have them."""
        k_bytes, v_bytes = (BYTES_PER_ELEMENT.get(kind or "", 2) for kind in (k_type, v_type))
        owners = [n for n in range(self.layers - self.number("attention.shared_kv_layers")) if self._attends(n)]
        if self.number("attention.key_length_mla"):
            width = self.number("attention.kv_lora_rank") + self.number("rope.dimension_count")
            return int(len(owners) * cells * width * k_bytes)
        total = 0.0
        for layer in owners:
            windowed, usual = self._is_windowed(layer), self.number("embedding_length") // (self.heads(layer) or 1)
            key, value = (
                (windowed and self.number(f"attention.{part}_length_swa"))
                or self.number(f"attention.{part}_length")
                or usual
                for part in ("key", "value")
            )
            total += (
                (window_cells if windowed else cells) * self._cache_heads(layer) * (key * k_bytes + value * v_bytes)
            )
        return int(total)

    @property
    def recurrent_bytes(self) -> int:
        """For one slot."""
        kernel, inner, state, groups = (
            self.number(f"ssm.{name}") for name in ("conv_kernel", "inner_size", "state_size", "group_count")
        )
        elements = max(0, kernel - 1) * (inner + 2 * groups * state) + state * inner
        return 4 * elements * (sum(not self._attends(layer) for layer in range(self.layers)) or self.layers)

    def heads(self, layer: int = 0) -> int:
        return self.number("attention.head_count", layer)

    def number(self, key: str, layer: int = 0, default: int = 0) -> int:
        value = self._value(key)
        value = value[layer] if isinstance(value, list) and layer < len(value) else value
        return max(0, value) if isinstance(value, int) else default

    def _cache_heads(self, layer: int) -> int:
        return self.number("attention.head_count_kv", layer, self.heads(layer))

    def _attends(self, layer: int) -> bool:
        if self._value("attention.recurrent_layers") is not None:
            return not self.number("attention.recurrent_layers", layer)
        interval = self.number("full_attention_interval") or ATTENTION_PERIODS.get(self.architecture, 1)
        return (layer + 1) % interval == 0 and self._cache_heads(layer) > 0

    def _is_windowed(self, layer: int) -> bool:
        key = "attention.sliding_window_pattern"
        if isinstance(self._value(key), list):
            return bool(self.window and self.number(key, layer))
        period = self.number(key) or WINDOW_PERIODS.get(self.architecture, 1)
        return bool(self.window) and (layer + 1) % period != 0

    def _value(self, key: str) -> Any:
        return self.header.metadata.get(f"{self.architecture}.{key}")


@lru_cache(maxsize=64)
def _header_of(path: Path, size: int, modified: int) -> Header:
    with path.open("rb") as file:
        return read_header(file, size, str(path))
