"""Small GGUF models of any layout, with zeros for weights. The real engines load them."""

import math
import shutil
import struct
from pathlib import Path

F32, IQ1_S, ALIGNMENT = 0, 19, 32
WIDTH, HEAD, HEADS, KV_HEADS, FEED, LAYERS = 256, 64, 4, 2, 512, 12
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
VOCABULARY = {
    "tokenizer.ggml.model": "llama",
    "tokenizer.ggml.tokens": TOKENS,
    "tokenizer.ggml.scores": [0.0] * len(TOKENS),
    "tokenizer.ggml.token_type": [2, 3, 3] + [6] * 256,
}
USUAL = {
    "block_count": LAYERS,
    "context_length": 32768,
    "embedding_length": WIDTH,
    "feed_forward_length": FEED,
    "attention.head_count": HEADS,
    "attention.head_count_kv": KV_HEADS,
    "attention.layer_norm_rms_epsilon": 1e-5,
}
ATTENTION = {"attn_q": (WIDTH, WIDTH), "attn_output": (WIDTH, WIDTH)} | dict.fromkeys(
    ("attn_k", "attn_v"), (WIDTH, KV_HEADS * HEAD)
)
HEAD_NORMS = dict.fromkeys(("attn_q_norm", "attn_k_norm"), (HEAD,))
DENSE = {"ffn_gate": (WIDTH, FEED), "ffn_up": (WIDTH, FEED), "ffn_down": (FEED, WIDTH)}


def header(metadata: dict, tensors: dict, kind: int | None = None, bits: float = 32) -> tuple[bytes, int]:
    """With the size of the whole file."""
    if kind is None:
        kind = F32 if bits == 32 else IQ1_S  # which fits in any number of bits
    parts, offset = [struct.pack("<4sIQQ", b"GGUF", 3, len(tensors), len(metadata))], 0
    parts += [_string(key) + _typed(value) for key, value in metadata.items()]
    for name, shape in tensors.items():
        parts.append(_string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset))
        offset += math.ceil(math.prod(shape) * bits / 8 / ALIGNMENT) * ALIGNMENT
    packed = b"".join(parts)
    packed += bytes(-len(packed) % ALIGNMENT)
    return packed, len(packed) + offset


def write(path: Path, metadata: dict, tensors: dict[str, tuple[int, ...]], **quantisation: float) -> Path:
    """Sparse, so that a model of any size takes no room."""
    start, size = header(metadata, tensors, **quantisation)
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)
    return path


def model(architecture: str, keys: dict, layers: list[dict]) -> tuple[dict, dict]:
    tensors = {"token_embd.weight": (WIDTH, len(TOKENS)), "output_norm.weight": (WIDTH,)}
    for number, layer in enumerate(layers):
        for name, shape in ({"attn_norm": (WIDTH,)} | layer).items():
            tensors[f"blk.{number}.{name}{'' if name in ('ssm_a', 'ssm_dt.bias') else '.weight'}"] = shape
    own = {f"{architecture}.{key}": value for key, value in (USUAL | keys).items()}
    return {"general.architecture": architecture, **own, **VOCABULARY}, tensors


def dense(architecture: str = "llama", millions: float = 0, **keys: int) -> tuple[dict, dict]:
    layer = ATTENTION | DENSE | {"ffn_norm": (WIDTH,)} | ({"bulk": (int(millions * 1e6 / LAYERS),)} if millions else {})
    return model(architecture, keys, [layer] * LAYERS)


def experts(count: int = 8) -> tuple[dict, dict]:
    layer = {f"{name}_exps": (*shape, count) for name, shape in DENSE.items()}
    layer |= ATTENTION | {"ffn_norm": (WIDTH,), "ffn_gate_inp": (WIDTH, count)}
    return model("llama", {"expert_count": count, "expert_used_count": 2}, [layer] * LAYERS)


def sliding_window() -> tuple[dict, dict]:
    norms = dict.fromkeys(("ffn_norm", "post_attention_norm", "post_ffw_norm"), (WIDTH,))
    return model("gemma3", {"attention.sliding_window": 512}, [ATTENTION | DENSE | HEAD_NORMS | norms] * LAYERS)


def hybrid() -> tuple[dict, dict]:
    state, groups, rank = 128, 2, 4
    inner, mixed = state * rank, state * (2 * groups + rank)
    shared = DENSE | {"post_attention_norm": (WIDTH,)}
    attending = shared | ATTENTION | HEAD_NORMS | {"attn_q": (WIDTH, 2 * WIDTH)}
    recurrent = (
        shared
        | dict.fromkeys(("ssm_beta", "ssm_alpha"), (WIDTH, rank))
        | dict.fromkeys(("ssm_a", "ssm_dt.bias"), (rank,))
    )
    recurrent |= {"attn_qkv": (WIDTH, mixed), "attn_gate": (WIDTH, inner), "ssm_conv1d": (4, mixed)}
    recurrent |= {"ssm_norm": (state,), "ssm_out": (inner, WIDTH)}
    sizes = {"conv_kernel": 4, "inner_size": inner, "state_size": state, "time_step_rank": rank, "group_count": groups}
    keys = {f"ssm.{name}": size for name, size in sizes.items()} | {"rope.dimension_sections": [11, 11, 10, 0]}
    return model("qwen35", keys, [recurrent, recurrent, recurrent, attending] * (LAYERS // 4))


def head(kind: str, width: int = WIDTH) -> tuple[dict, dict]:
    """One that drafts for a `dense` model of that width, laid out as llama.cpp's converter does it."""
    layer = ATTENTION | DENSE | {"ffn_norm": (WIDTH,)}
    if kind == "mtp":
        keys = {"block_count": LAYERS + 1, "nextn_predict_layers": 1, "embedding_length": width}
        metadata, tensors = model("llama", keys, [layer | {"nextn.eh_proj": (2 * WIDTH, WIDTH)}])
        return metadata, {name.replace("blk.0.", f"blk.{LAYERS}."): shape for name, shape in tensors.items()}
    keys = {"block_count": 1, "target_layers": [2, 6, 9]}
    own = {"fc.weight": (3 * WIDTH, WIDTH)}
    if kind == "eagle3":
        layer |= {name: (2 * WIDTH, ATTENTION[name][1]) for name in ("attn_q", "attn_k", "attn_v")}
        metadata, tensors = model(kind, keys | {"target_hidden_size": width}, [layer | {"attn_norm_2": (WIDTH,)}])
        return metadata, tensors | own
    metadata, tensors = model("dflash", keys | {"block_size": 8, "embedding_length": width}, [layer | HEAD_NORMS])
    own["enc.output_norm.weight"] = (WIDTH,)
    if kind == "dspark":
        own |= dict.fromkeys(("markov_w1.weight", "markov_w2.weight"), (32, len(TOKENS)))
    return metadata | {"tokenizer.ggml.mask_token_id": 0}, tensors | own


def _string(text: str) -> bytes:
    return struct.pack("<Q", len(text.encode())) + text.encode()


def _typed(value: object) -> bytes:
    if isinstance(value, list):
        kind, items = {str: 8, float: 6, int: 5}[type(value[0])], [_typed(item)[4:] for item in value]
        return struct.pack("<IIQ", 9, kind, len(value)) + b"".join(items)
    if isinstance(value, str):
        return struct.pack("<I", 8) + _string(value)
    return struct.pack("<If", 6, value) if isinstance(value, float) else struct.pack("<II", 4, value)


def as_an_embedding_model(source: Path, target: Path) -> Path:
    """The same weights, under a header that asks for the last token's output, as Qwen3-Embedding's does."""
    key = b"llama.pooling_type"
    added = struct.pack("<Q", len(key)) + key + struct.pack("<II", 4, 3)
    added += struct.pack("<Q", 14) + b"general.filler" + struct.pack("<II", 4, 0)
    assert len(added) % 32 == 0  # so the weights stay aligned
    with source.open("rb") as original, target.open("wb") as copy:
        *start, keys = struct.unpack("<4sIQQ", original.read(24))
        copy.write(struct.pack("<4sIQQ", *start, keys + 2) + added)
        shutil.copyfileobj(original, copy)
    return target
