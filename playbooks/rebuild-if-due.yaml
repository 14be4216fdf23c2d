# What `rebuild --if-due` runs. Like the host's own timer, it leaves the servers' settings as they are.
steps:
  - toolchain
  - rebuild
