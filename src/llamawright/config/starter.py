"""Writing a first host file."""

import json
import re
from pathlib import Path

from llamawright.agent.errors import BadInput
from llamawright.config import folders
from llamawright.config.document import Document
from llamawright.config.loading import host_files, parse_host, require_name

STARTER_MODEL = "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct-GGUF:Q4_K_M"
PROXMOX = """\
proxmox:
  api: {api}
  token_id: CHANGE-ME      # user@realm!name; the secret is read from $PROXMOX_TOKEN_SECRET
  fingerprint: CHANGE-ME   # of the API's certificate: `pvenode cert info` on the node
  node: CHANGE-ME
  address: CHANGE-ME       # the VM's own, such as 10.0.0.5/24
  gateway: CHANGE-ME
  memory: 8G
  disk: 64G
"""
REST = """\
engine:
  name: {engine}
servers:
  chat:
    model: {model}
    listen: {listen}
    port: {port}
    context: 8192
"""


def starter_file(
    name: str, ssh: str | None, proxmox: str | None, engine: str, model: str, port: str
) -> tuple[Path, str]:
    require_name(name)
    if name in host_files():
        raise BadInput(f"{host_files()[name]} already exists.", "Edit it, or choose another name.")
    if ssh and proxmox:
        raise BadInput("A host is reached by --ssh or made with --proxmox, not both.")
    listen = "0.0.0.0" if ssh or proxmox else "127.0.0.1"
    rest = REST.format(engine=_scalar(engine), model=_scalar(model), listen=listen, port=_scalar(port))
    path, place = folders.hosts_folder() / f"{name}.yaml", f"ssh: {_scalar(ssh)}\n" if ssh else "local: true\n"
    parse_host(Document(path, (place + rest).encode()))  # all but the Proxmox block, which is left to fill in
    return path, (PROXMOX.format(api=_scalar(proxmox)) if proxmox else place) + rest


def _scalar(text: str) -> str:
    return text if re.fullmatch(r"[\w/][\w./@:+-]*\w", text) else json.dumps(text, ensure_ascii=False)
