import io
import struct

import pytest

from llamawright.agent.errors import Failure
from llamawright.agent.models.gguf import Header, read_header
from llamawright.agent.models.shape import Shape
from tests.lab.upstream import tiny_gguf

ATTENTION = {"block_count": 4, "embedding_length": 64, "attention.head_count": 4}


def header_of(content):
    return read_header(io.BytesIO(content), len(content), "a.gguf")


def shape(tensors=None, **metadata):
    keys = {f"a.{key.replace('__', '.')}": value for key, value in (ATTENTION | metadata).items()}
    return Shape(Header({"general.architecture": "a", **keys}, tensors or {}))


def test_metadata_and_sizes_are_read_and_every_truncation_is_refused(tmp_path):
    content = tiny_gguf(tmp_path / "a.gguf").read_bytes()
    header = header_of(content)
    start = len(content) - header.tensors["token_embd.weight"]
    assert header.metadata["llama.block_count"] == 2 and start % 32 == 0 and not any(content[start:])
    for length in range(len(content)):
        with pytest.raises(Failure, match="cut short"):
            header_of(content[:length])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"<html>" * 9, "begins with"),
        (struct.pack("<4sIQQ", b"GGUF", 1 << 24, 0, 0), "version"),
        (struct.pack("<4sIQQ", b"GGUF", 3, 1 << 60, 0), "claims .* tensors"),
        (struct.pack("<4sIQQQ", b"GGUF", 3, 0, 1, 1 << 60), "claims more than"),
        (struct.pack("<4sIQQQIIQ", b"GGUF", 3, 0, 1, 0, 9, 9, 1), "unknown type 9"),
    ],
)
def test_a_false_header_is_refused(content, cause):
    with pytest.raises(Failure, match=cause):
        header_of(content)


def test_a_token_reads_no_lookup_table_no_idle_expert_and_no_mtp_layer():
    tensors = {"token_embd.weight": 1000, "blk.0.ffn_up_exps.weight": 800, "blk.0.ffn_up_shexp.weight": 10}
    tensors["blk.3.nextn.weight"] = 5000
    counts = {"expert_count": 8, "expert_used_count": 2, "nextn_predict_layers": 1}
    assert shape(tensors, **counts).weights_read_per_token() == 1210
    assert shape(tensors | {"output.weight": 1}, **counts).weights_read_per_token() == 211


@pytest.mark.parametrize(
    ("metadata", "elements"),
    [
        ({}, 4 * 100 * 128),
        ({"attention__head_count_kv": [1, 0, 0, 2]}, 100 * 3 * 32),
        ({"full_attention_interval": 4}, 100 * 128),
        ({"attention__sliding_window": 10, "attention__sliding_window_pattern": [True] * 3 + [False]}, 130 * 128),
        ({"attention__key_length_mla": 9, "attention__kv_lora_rank": 30, "rope__dimension_count": 2}, 4 * 100 * 32),
    ],
)
def test_the_cache_read_at_a_depth_of_100(metadata, elements):
    assert shape(**metadata).cache_read_per_token(100) == 2 * elements
    assert shape(**metadata).cache_read_per_token(100, "q8_0", "q8_0") == elements * 34 / 32
