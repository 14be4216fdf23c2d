# What `tune` runs before its search.
steps:
  - toolchain
