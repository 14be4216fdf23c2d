"""What a model's header says about its cost."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..state import Model
from .gguf import Header, read_header
from .reference import parts_of

BYTES_PER_ELEMENT = {"f32": 4, "f8_e4m3": 1, "q8_0": 34 / 32, "q8_KV": 1, "q6_0": 26 / 32, "q5_1": 24 / 32}
BYTES_PER_ELEMENT |= {"q5_0": 22 / 32, "q4_1": 20 / 32, "q4_0": 18 / 32, "iq4_nl": 18 / 32}


@dataclass(frozen=True)
class Shape:
    header: Header

    @staticmethod
    def of(model: Model) -> "Shape":
        headers = []
        for part in parts_of(model.path):
            path = Path(model.mounts.get(part, part))
            with path.open("rb") as file:
                headers.append(read_header(file, path.stat().st_size, str(path)))
        return Shape(Header(headers[0].metadata, {n: size for each in headers for n, size in each.tensors.items()}))

    @property
    def layers(self) -> int:
        return self._number("block_count") - self.mtp_layers

    @property
    def mtp_layers(self) -> int:
        return self._number("nextn_predict_layers")

    @property
    def size(self) -> int:
        return sum(self.header.tensors.values())

    @property
    def expert_bytes(self) -> int:
        return sum(size for name, size in self.header.tensors.items() if "_exps" in name)

    def weights_read_per_token(self) -> int:
        tensors = self.header.tensors
        # Only one row of a lookup table is read, unless it is also the output layer.
        tables = ("per_layer_token_embd.", *(["token_embd."] if "output.weight" in tensors else []))
        in_use = self._number("expert_used_count") / (self._number("expert_count") or 1)
        total = 0.0
        for name, size in tensors.items():
            layer = re.match(r"blk\.(\d+)\.", name)
            if not name.startswith(tables) and not (layer and int(layer[1]) >= self.layers):
                total += size * (in_use if "_exps" in name else 1)
        return int(total)

    def cache_read_per_token(self, depth: int, k_type: str | None = None, v_type: str | None = None) -> int:
        """Sliding windows count in full unless the header says which layers have them."""
        k_bytes, v_bytes = (BYTES_PER_ELEMENT.get(kind or "", 2) for kind in (k_type, v_type))
        if self._number("attention.key_length_mla"):
            width = self._number("attention.kv_lora_rank") + self._number("rope.dimension_count")
            return int(self.layers * depth * width * k_bytes)
        total = 0.0
        for layer in filter(self._attends, range(self.layers)):
            heads = self._number("attention.head_count", layer)
            usual = self._number("embedding_length") // (heads or 1)
            key, value = (self._number(f"attention.{part}_length") or usual for part in ("key", "value"))
            pattern = self._value("attention.sliding_window_pattern")
            windowed = isinstance(pattern, list) and self._number("attention.sliding_window_pattern", layer)
            cells = min(depth, self._number("attention.sliding_window")) if windowed else depth
            total += cells * self._number("attention.head_count_kv", layer, heads) * (key * k_bytes + value * v_bytes)
        return int(total)

    def _attends(self, layer: int) -> bool:
        interval = self._number("full_attention_interval") or 1
        return (layer + 1) % interval == 0 and not self._number("attention.recurrent_layers", layer)

    def _value(self, key: str) -> Any:
        return self.header.metadata.get(f"{self.header.metadata.get('general.architecture')}.{key}")

    def _number(self, key: str, layer: int = 0, default: int = 0) -> int:
        value = self._value(key)
        value = value[layer] if isinstance(value, list) and layer < len(value) else value
        return value if isinstance(value, int) else default
