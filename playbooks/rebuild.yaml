# What `rebuild` runs. The host's own timer runs the rebuild step alone.
steps:
  - toolchain
  - fit
  - models
  - units
  - rebuild
