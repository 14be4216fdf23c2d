# An always-on Proxmox VM on an older CPU. Cron jobs on the LAN send it short messages to parse.
# Replace the placeholders: `check --host ironkeep` lists them, and docs/proxmox.md makes the token.
proxmox:
  api: pve.example:8006
  token_id: CHANGE-ME  # user@realm!name
  token_secret: {env: PROXMOX_TOKEN_SECRET}
  fingerprint: CHANGE-ME
  node: CHANGE-ME
  address: CHANGE-ME  # such as 10.0.0.5/24
  gateway: CHANGE-ME
  image: ubuntu-26.04
  memory: 16G
  disk: 64G
engine:
  name: ik_llama.cpp
door:  # one address for the house: `connect --host ironkeep` prints it
  listen: 0.0.0.0
  port: 8000
  remotes:
    big:  # foundry's model. While foundry wakes up, this host's own answers in its place.
      url: http://foundry.example:8090/v1
      api_key: {env: FOUNDRY_KEY}  # from `connect --host foundry`
      wake: CHANGE-ME              # foundry's MAC address
      fallback: chat
servers:
  chat:
    model: hf:unsloth/gemma-4-E4B-it-GGUF:Q6_K
    draft: hf:unsloth/gemma-4-E4B-it-GGUF/mtp-gemma-4-E4B-it.gguf
    workload: parsing  # or a file of the cron jobs' own requests; the host tunes itself for it
    speculation: mtp
    speculation_autotune: true
    listen: 0.0.0.0  # for the cron jobs, with an API key. Remove it if all clients use the door.
    port: 8888
    context: 65536
    flash_attention: on
    temperature: 1.0
    top_p: 0.95
    top_k: 64
