"""Writing a new host file."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from llamawright.agent.errors import BadInput
from llamawright.config import folders
from llamawright.config.document import Document
from llamawright.config.loading import host_files, parse_host, require_name
from llamawright.config.reader import NOTHING

STARTER_MODEL = "hf:HuggingFaceTB/SmolLM2-1.7B-Instruct-GGUF:Q4_K_M"
PROXMOX_TO_FILL_IN = """\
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


def new_path(name: str) -> Path:
    require_name(name)
    if name in host_files():
        raise BadInput(f"{host_files()[name]} already exists.", "Edit it, or choose another name.")
    return folders.hosts_folder() / f"{name}.yaml"


def serving_text(engine: str, model: str, port: str, remote: bool) -> str:
    chat = {"model": model, "listen": "0.0.0.0" if remote else "127.0.0.1", "port": port, "context": "8192"}
    return yaml_text({"engine": {"name": engine}, "servers": {"chat": chat}})


def place_text(ssh: str | None) -> str:
    return yaml_text({"ssh": ssh} if ssh else {"local": "true"})


def checked(path: Path, text: str) -> str:
    parse_host(Document(path, text.encode()))
    return text


def yaml_text(block: Mapping[str, Any], indent: str = "") -> str:
    """As a person would write it. Our reader keeps text as text, so few values need quotes."""
    lines = []
    for key, value in block.items():
        if isinstance(value, Mapping):
            lines.append(f"{indent}{scalar(key)}:\n{yaml_text(value, indent + '  ')}")
        else:
            text = scalar(value) if isinstance(value, str) else f"[{', '.join(map(_quoted, value))}]"
            lines.append(f"{indent}{scalar(key)}: {text}\n")
    return "".join(lines)


def scalar(text: str) -> str:
    if re.fullmatch(r"(~/|[\w/])([\w./@:+!-]*\w)?", text) and text not in NOTHING:
        return text
    return _quoted(text)


def _quoted(text: str) -> str:
    if text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    return yaml.safe_dump(text, default_style='"', width=math.inf).strip()
