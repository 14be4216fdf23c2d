"""Ollama's variables, as a door and as settings for every server."""

import ipaddress
import math
import re

from llamawright.agent.spec.addresses import LOOPBACK
from llamawright.agent.spec.answers import Ollama
from llamawright.agent.system.ollama import address_in
from llamawright.config.scalars import parses
from llamawright.importer import containers
from llamawright.importer.invocation import Front, listed

USUAL_KEEP_ALIVE = 300
USUALLY_LOADED = 3
# Desktop programs that Ollama lets in unasked, besides pages from this machine.
APPLICATIONS = ("app", "file", "tauri", "vscode-webview", "vscode-file")
ORIGIN = re.compile(r"\*|[a-zA-Z][\w+.-]*://[^/\s]+")
SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
SPAN = re.compile(r"(\d{1,12}(?:\.\d*)?|\.\d+)(ns|us|ms|s|m|h)")
CARRIED_OVER = {
    f"OLLAMA_{name}"
    for name in (
        *("HOST", "MODELS", "ORIGINS", "KEEP_ALIVE", "CONTEXT_LENGTH", "MAX_LOADED_MODELS"),
        *("NUM_PARALLEL", "MAX_QUEUE", "FLASH_ATTENTION", "KV_CACHE_TYPE", "NO_CLOUD"),
    )
}


def count_in(variables: dict[str, str], name: str) -> int:
    """0 if it is unset or no number, where Ollama too takes its default."""
    text = variables.get(f"OLLAMA_{name}", "")
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else 0


def front_for(ollama: Ollama) -> Front:
    """Describe the door that will stand where Ollama does, open to the same clients."""
    variables = ollama.variables
    notes = [f"Ollama's settings are read from {ollama.title}, and its models from {ollama.store}."]
    listen, port = _address(ollama, notes)
    most_loaded = count_in(variables, "MAX_LOADED_MODELS") or USUALLY_LOADED
    front = Front(listen, str(port), str(most_loaded), notes=notes)
    if not ipaddress.ip_address(listen).is_loopback:
        front.has_key = False
        notes.append(
            "Warning: Ollama has no API key, so whoever can reach the port can use it. The door "
            "stays so, for its clients to keep working; `api_key: true` closes it."
        )
        notes.append("If clients call it by a public DNS name, give that as `door.hostname`.")
    given = [each.strip() for each in variables.get("OLLAMA_ORIGINS", "").split(",") if each]
    origins = list(filter(ORIGIN.fullmatch, given))
    front.more["origins"] = [*origins, *(f"{scheme}://*" for scheme in APPLICATIONS)]
    if "*" in origins:
        notes.append("Warning: any web page may call the door, as OLLAMA_ORIGINS allowed.")
    if unfit := [origin for origin in given if origin not in origins]:
        notes.append(f"These of OLLAMA_ORIGINS are not SCHEME://HOST: {listed(unfit)}.")
    if waiting := count_in(variables, "MAX_QUEUE"):
        front.more["max_waiting"] = str(min(waiting, 4000))
    if others := sorted(variables.keys() - CARRIED_OVER):
        notes.append(f"These variables of Ollama's are left out: {listed(others)}.")
    if ollama.starts_at_boot and not ollama.is_running:
        notes.append(
            f"{ollama.title} is stopped but enabled, and would race the door for its port at boot. "
            "Start it before `provision`, which then takes over from it, or disable it."
        )
    return front


def _address(ollama: Ollama, notes: list[str]) -> tuple[str, int]:
    listen, port = address_in(ollama.variables)
    if ollama.published is not None:
        notes.append("Ollama's container has a network of its own, so stop it before `provision`.")
        offered = [each for mapping in ollama.published for each in containers.published(mapping)]
        ours = [each for each in offered if each.inside == str(port) and each.outside.isdecimal()]
        listen, port = (ours[0].address, int(ours[0].outside)) if ours else (LOOPBACK, port)
    if not parses(ipaddress.ip_address, listen):
        notes.append(f"OLLAMA_HOST has `{listen}`, no IP address, so the door is on {LOOPBACK}.")
        listen = LOOPBACK
    return listen, port


def unloading_in(variables: dict[str, str]) -> dict[str, str]:
    seconds = _keep_alive(variables.get("OLLAMA_KEEP_ALIVE", ""))
    return {} if seconds < 0 else {"idle_unload": span_text(max(1, math.ceil(seconds)))}


def span_text(seconds: int) -> str:
    return f"{seconds}s" if seconds % 60 else f"{seconds // 60}m"


def chat_settings_in(variables: dict[str, str]) -> dict[str, str]:
    settings = {}
    if variables.get("OLLAMA_FLASH_ATTENTION", "").lower() in ("1", "t", "true"):
        settings["flash_attention"] = "true"
    if (cache := variables.get("OLLAMA_KV_CACHE_TYPE", "").lower()) in ("q8_0", "q4_0"):
        settings |= {"cache_type_k": cache, "cache_type_v": cache}
    return settings


def _keep_alive(text: str) -> float:
    """Read seconds, or a span as Go writes it. A negative one is for ever."""
    sign, size = (-1, text[1:]) if text.startswith("-") else (1, text)
    if re.fullmatch(r"[0-9]{1,12}", size):
        return sign * int(size)
    if not size or SPAN.sub("", size):
        return USUAL_KEEP_ALIVE
    return sign * sum(float(number) * SECONDS_IN[unit] for number, unit in SPAN.findall(size))
