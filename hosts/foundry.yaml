# A 12 GB RTX 3060 with 128 GB of RAM, which holds the experts of a large model. It is often off.
# It needs NVIDIA's driver and CUDA toolkit. `check --host foundry` lists the placeholders.
ssh: me@foundry.example
engine:
  name: llama.cpp
  backend: cuda
rebuild:
  often_off: true
servers:
  chat:
    model: ~/models/UD-IQ4_XS/Qwen3.8-Flash-Next-UD-IQ4_XS-00001-of-00003.gguf
    listen: 0.0.0.0  # the LAN, so it gets an API key
    port: 8090
    context: 200000
    parallel: 1
    threads: 8
    batch_threads: 16
    batch: 1024
    ubatch: 1024
    flash_attention: on
    gpu_layers: 150
    cpu_moe_layers: 48
    override_tensors: [per_layer_token_embd.weight=CPU]
    load_mode: mmap+mlock
    warmup: false
    cache_type_k: q8_0
    cache_type_v: q8_0
    cache_ram: 8G
    cache_reuse: 256
    checkpoints: 4
    checkpoint_min_step: 512
    unified_kv: true
    temperature: 0.95
    top_k: 20
    top_p: 0.97
    min_p: 0.05
    presence_penalty: 0.0
    repeat_penalty: 1.0
    reasoning: on
    preserve_reasoning: true
    chat_template_kwargs: '{"preserve_thinking": true, "reasoning_effort": "xhigh"}'
