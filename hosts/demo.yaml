# This machine, with a tiny model. It needs no root, listens only on loopback, and keeps
# everything in ~/.local/share. `destroy --host demo` removes it.
local: true
engine:
  name: llama.cpp
  # A pinned llama.cpp tree, as that package's source archive carries it. Without these
  # three lines the host follows upstream's releases.
  source: llama-cpp-python==0.3.38
  sha256: 0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f
  subdirectory: vendor/llama.cpp
servers:
  chat:
    model:
      - hf:unsloth/SmolLM2-135M-Instruct-GGUF:Q8_0   # ready made
      - hf:HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0  # else converted here
    port: 8888
    context: 4096
    temperature: 0.2  # so small a model wanders at the usual 0.8
