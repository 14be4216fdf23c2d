# What `provision` runs. Reorder or drop steps, or add your own:
#   - run: ufw allow 8888/tcp
#     name: firewall
#     unless: ufw status | grep -q 8888
#     sudo: true
steps:
  - vm             # Proxmox hosts: fetch the image, create the VM or container, and start it
  - guest          # Proxmox hosts: wait for SSH; install the guest agent, or a container's Python
  - detect         # CPU features, cores, memory, and what the hypervisor hides
  - toolchain      # compiler, service accounts, the agent and its settings
  - fit            # refuse a model that cannot run here, from its header alone
  - build          # compile the engine for this CPU
  - models         # download, upload or convert, and verify
  - units          # systemd units and timers
  - notifications  # whom the host tells about its runs
  - serve          # test the new version, and then switch to it
  - smoke          # measure the server in service
