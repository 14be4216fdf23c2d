"""Advice for an unknown setting. It names one only where that is likely to be right."""

import difflib

from llamawright.agent.engines import flags

LIKENESS = 0.75
FEW = 12  # settings, which can be listed
# What llama-server, Ollama, llama-swap and the OpenAI API call our settings.
OTHER_NAMES = {
    "reasoning": "think thinking enable_thinking reasoning_effort no_think",
    "reasoning_budget": "thinking_budget think_budget thinking_budget_tokens",
    "idle_unload": "ttl globalttl keep_alive unload_after idle_timeout sleep_idle_seconds",
    "context": "num_ctx n_ctx ctx context_length context_size context_window max_model_len",
    "threads": "num_thread num_threads n_threads",
    "gpu_layers": "num_gpu offload",
    "batch": "num_batch n_batch",
    "parallel": "num_parallel n_parallel slots concurrency concurrencylimit",
    "cache_type_k": "kv_cache_type cache_type kv_cache",
    "load_mode": "use_mmap use_mlock",
    "listen": "host bind ip",
    "api_key": "key apikey apikeys api_keys api_key_file",
    "model": "from path file hf hf_repo repo model_path model_url gguf quant quantization",
    "draft": "model_draft draft_model",
    "mmproj": "projector vision",
    "alias": "name model_name usemodelname served_model_name",
    "environment": "env",
    "args": "cmd command arguments flags extra_args options parameters",
    "pinned": "persistent preload",
    "repeat_penalty": "repetition_penalty",
    "kind": "type mode",
    "servers": "models server",
    "max_loaded": "models_max max_loaded_models",
    "load_timeout": "healthchecktimeout",
    "backend": "gpu cuda vulkan rocm",
}
SETTING_OF = {word: name for name, words in OTHER_NAMES.items() for word in words.split()}
# Flags that have no setting, under their own names and those of other programs.
FLAG_OF = {
    **dict.fromkeys(("max_tokens", "num_predict", "n_predict", "predict"), "--n-predict"),
    **dict.fromkeys(("lora", "adapter"), "--lora"),
    **dict.fromkeys(("template", "chat_template_file"), "--chat-template-file"),
    **{
        name: f"--{name.replace('_', '-')}"
        for name in """
            seed frequency_penalty repeat_last_n mirostat mirostat_eta mirostat_tau typical_p
            dry_multiplier top_n_sigma chat_template reasoning_format pooling tensor_split main_gpu
            split_mode device cpu_moe rope_scaling rope_scale rope_freq_base yarn_orig_ctx swa_full
            context_shift cont_batching slot_save_path no_webui grammar grammar_file lora_scaled
        """.split()  # noqa: SIM905
    },
}
IN_A_REQUEST = ("system", "system_prompt", "stop", "stream", "response_format", "messages")


def for_key(key: str, places: dict[str, str]) -> tuple[str | None, str]:
    """Return the setting that seems to be meant, and advice.

    `places` has the block's own settings, and those of blocks inside it with their paths.
    """
    word = key.lower().lstrip("-").replace("-", "_").removeprefix("ollama_")
    own = [name for name, place in places.items() if name == place]
    meant = next((name for name in _same_meaning(word) if name in places), None)
    if meant is None and word in FLAG_OF and "args" in places:
        return None, f"Give its flag in `{places['args']}`, as in [{FLAG_OF[word]}, VALUE]."
    if meant is None and word in IN_A_REQUEST and "args" in places:
        return None, "Clients send that with each request."
    meant = meant or _misspelt(word, own)
    if meant in own:
        return meant, f"Did you mean `{meant}`?"
    if meant:
        return None, f"Did you mean `{places[meant]}`? Indent it there."
    if len(own) < FEW:
        return None, f"Choose from: {', '.join(own)}."
    advice = "The manual's Settings page lists them all."
    return None, f"A flag of the engine goes in `args`. {advice}" if "args" in own else advice


def _same_meaning(word: str) -> list[str | None]:
    flag = word.replace("_", "-")
    of_flags = [flags.setting_of((dashes + flag,)) for dashes in ("--", "-")]
    return [word, SETTING_OF.get(word), *of_flags]


def _misspelt(word: str, names: list[str]) -> str | None:
    """A slip of the keys leaves the first letter, and most of the rest."""
    alike = [name for name in names if name[:1] == word[:1]]
    return next(iter(difflib.get_close_matches(word, alike, n=1, cutoff=LIKENESS)), None)
