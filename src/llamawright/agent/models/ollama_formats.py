"""Recognising, by its header, a GGUF file that only Ollama can load.

Ollama published many models in layouts of its own, and translates them as it loads them. The
signs below are the ones by which it tells them from stock files.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ..errors import BadInput
from .gguf import Header

Sign = Callable[[Header], bool]
LLAMA_3_VOCABULARY = 128256
LLAMA_3_END_OF_TEXT = 128001


@dataclass(frozen=True)
class Family:
    title: str
    architectures: str
    signs: tuple[Sign, ...] = ()  # with none, the architecture is itself Ollama's
    example: str = ""  # a repository of stock files

    def has(self, header: Header) -> bool:
        if _architecture_of(header) not in self.architectures.split():
            return False
        return not self.signs or any(sign(header) for sign in self.signs)


def _architecture_of(header: Header) -> str:
    return str(header.metadata.get("general.architecture", ""))


def _key(*names: str) -> Sign:
    return lambda header: any(
        f"{_architecture_of(header)}.{name}" in header.metadata for name in names
    )


def _no_key(*names: str) -> Sign:
    return lambda header: not _key(*names)(header)


def _tensor(*beginnings: str) -> Sign:
    return lambda header: any(name.startswith(beginnings) for name in header.tensors)


def _has_two_vocabularies(header: Header) -> bool:
    tables = ("token_embd.weight", "per_layer_token_embd.weight")
    return len({header.lengths[name][-1:] for name in tables if name in header.lengths}) > 1


def _has_bare_time_steps(header: Header) -> bool:
    return any(name.endswith(".ssm_dt") for name in header.tensors)


def _has_the_wrong_last_norm(header: Header) -> bool:
    return "output_norm.weight" in header.tensors and "token_embd_norm.weight" not in header.tensors


def _has_the_old_tokenizer(header: Header) -> bool:
    return header.metadata.get("tokenizer.ggml.model") == "llama"


def _has_its_charsmap_as_text(header: Header) -> bool:
    return "tokenizer.ggml.precompiled_charsmap" in header.lists_of_text


def _is_an_untyped_projector(header: Header) -> bool:
    sees = bool(header.metadata.get("clip.has_vision_encoder"))
    return sees and _no_key("projector_type", "vision.projector_type")(header)


# Stock engines want the encoders in a file of their own, and MTP layers under other names.
EMBEDDED = _tensor("v.", "a.", "mm.", "mtp.", "model.vision_tower.")
FAMILIES = (
    Family("EmbeddingGemma", "gemma3", (_tensor("dense.0."),), "ggml-org/embeddinggemma-300M-GGUF"),
    Family(
        "Gemma 3",
        "gemma3",
        (EMBEDDED, _key("mm.tokens_per_image", "rope.global.freq_base", "rope.local.freq_base")),
        "ggml-org/gemma-3-4b-it-GGUF",
    ),
    Family(
        "Gemma 3n", "gemma3n", (EMBEDDED, _has_two_vocabularies), "ggml-org/gemma-3n-E4B-it-GGUF"
    ),
    Family("Gemma 4", "gemma4", (EMBEDDED, _has_the_old_tokenizer), "unsloth/gemma-4-E4B-it-GGUF"),
    Family("gpt-oss", "gptoss", example="ggml-org/gpt-oss-20b-GGUF"),
    Family(
        "Qwen3.5",
        "qwen35 qwen35moe",
        (EMBEDDED, _key("vision.block_count", "ssm.v_head_reordered", "rope.mrope_interleaved")),
        "unsloth/Qwen3.5-9B-GGUF",
    ),
    Family(
        "Qwen3-Next", "qwen3next", (_has_bare_time_steps,), "Qwen/Qwen3-Next-80B-A3B-Instruct-GGUF"
    ),
    Family("Qwen2.5-VL", "qwen25vl", example="ggml-org/Qwen2.5-VL-7B-Instruct-GGUF"),
    Family(
        "Qwen3-VL",
        "qwen3vl qwen3vlmoe",
        (EMBEDDED, _no_key("rope.dimension_sections")),
        "Qwen/Qwen3-VL-8B-Instruct-GGUF",
    ),
    Family(
        "Mistral 3",
        "mistral3",
        (
            EMBEDDED,
            _key("rope.scaling.beta_fast", "rope.scaling.mscale_all_dim", "rope.scaling_beta"),
        ),
    ),
    Family("Llama 4", "llama4", (EMBEDDED,)),
    Family("Llama 3.2 Vision", "mllama"),
    Family("LFM2", "lfm2", (_has_the_wrong_last_norm,), "LiquidAI/LFM2-1.2B-GGUF"),
    Family("OLMo 3", "olmo3"),
    Family("GLM-4.7 Flash", "glm4moelite", example="unsloth/GLM-4.7-Flash-GGUF"),
    Family("GLM-OCR", "glmocr"),
    Family("DeepSeek-OCR", "deepseekocr"),
    Family(
        "Nemotron-H",
        "nemotron_h_moe",
        (EMBEDDED, _tensor("blk.0.ffn_latent_in", "blk.1.ffn_latent_in")),
    ),
    Family("Nemotron Omni", "nemotron_h_omni"),
    Family(
        "Laguna",
        "laguna",
        (_key("rope.swa.dimension_count", "rope.swa.freq_base"), _tensor("blk.0.attn_g.")),
    ),
    Family("Snowflake Arctic Embed 2", "bert", (_has_its_charsmap_as_text,)),
    Family("LLaVA's projector", "clip", (_is_an_untyped_projector,)),
)


@dataclass(frozen=True)
class OllamaOnly:
    what: str  # completes "The file is ..."
    fix: str


def ollama_only(header: Header) -> OllamaOnly | None:
    """Say what the file is and what to fetch in its place, if stock engines cannot load it."""
    family = next((family for family in FAMILIES if family.has(header)), None)
    if family is None:
        return None
    fix = f"Fetch a GGUF of {family.title} from Hugging Face, as hf:OWNER/REPO:QUANT"
    if family.example:
        fix += f"; hf:{family.example} has one of that family"
    if _tensor("v.")(header):
        fix += ". For images, give the same repository as `mmproj`"
    return OllamaOnly(f"{family.title} in Ollama's own layout, which only Ollama loads", f"{fix}.")


def require_stock(header: Header, title: str) -> None:
    if found := ollama_only(header):
        raise BadInput(f"{title} is {found.what}.", f"{found.fix} To try it anyway, add --force.")


def has_a_faulty_tokenizer(header: Header) -> bool:
    """Whether it is one of the first Llama 3 files, which load but split or end text wrongly."""
    metadata = header.metadata
    rows = header.lengths.get("token_embd.weight", ())[-1:]
    if _architecture_of(header) != "llama" or rows != (LLAMA_3_VOCABULARY,):
        return False
    chats = "<|eot_id|>" in str(metadata.get("tokenizer.chat_template", ""))
    ends_wrongly = chats and metadata.get("tokenizer.ggml.eos_token_id") == LLAMA_3_END_OF_TEXT
    return ends_wrongly or metadata.get("tokenizer.ggml.pre", "") in ("", "default")
