"""Write a Q8_0 Granite mixture of experts as an ERNIE 4.5 one that computes the same. Needs the `gguf` package.

ik_llama.cpp computes Granite wrongly. The two architectures differ only in Granite's four constant factors, which can
go into its weights.
"""

import argparse
import math

import numpy
from gguf import GGMLQuantizationType, GGUFReader, GGUFValueType, GGUFWriter

GRANITE, ERNIE = "granitemoe", "ernie4_5-moe"
BLOCK = 34  # bytes of Q8_0: a 16-bit scale, and 32 weights


def scaled(tensor, factor: float):
    if tensor.tensor_type == GGMLQuantizationType.F32:
        return tensor.data * numpy.float32(factor)
    assert tensor.tensor_type == GGMLQuantizationType.Q8_0
    blocks = tensor.data.reshape(-1, BLOCK).copy()
    scales = blocks[:, :2].copy().view(numpy.float16)
    blocks[:, :2] = (scales.astype(numpy.float32) * factor).astype(numpy.float16).view(numpy.uint8)
    return blocks.reshape(tensor.data.shape)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("granite")
    parser.add_argument("output")
    options = parser.parse_args()
    reader, writer = GGUFReader(options.granite), GGUFWriter(options.output, ERNIE)
    fields = {key.replace(GRANITE, ERNIE): field for key, field in reader.fields.items()}

    def take(key: str):
        return fields.pop(f"{ERNIE}.{key}").contents()

    # A norm does not see the scale of its input. So in place of shrinking each layer's output, enlarge the embeddings.
    residual = take("residual_scale")
    embedding = take("embedding_scale") / residual
    writer.add_layer_norm_rms_eps(take("attention.layer_norm_rms_epsilon") / residual**2)
    head = fields[f"{ERNIE}.rope.dimension_count"].contents()
    factors = {
        "token_embd.weight": embedding,
        "output_norm.weight": 1 / embedding / take("logit_scale"),  # the output layer is the embeddings too
        "attn_q.weight": take("attention.scale") * math.sqrt(head),
    }
    writer.add_expert_feed_forward_length(fields[f"{ERNIE}.feed_forward_length"].contents())
    writer.add_interleave_moe_layer_step(1)
    writer.add_leading_dense_block_count(0)
    for key, field in fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            of_items = field.types[-1] if field.types[0] == GGUFValueType.ARRAY else None
            writer.add_key_value(key, field.contents(), field.types[0], of_items)
    for tensor in reader.tensors:
        factor = factors.get(".".join(tensor.name.split(".")[-2:]))
        writer.add_tensor(tensor.name, scaled(tensor, factor) if factor else tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
