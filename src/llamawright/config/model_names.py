"""The other ways in which people name a model."""

import re
from urllib.parse import unquote

REPOSITORY = r"(?P<repository>\w[\w.-]*/\w[\w.-]*)"
ON_THE_HUB = re.compile(
    rf"(?:(?:https?://)?(?:www\.)?(?:hf|huggingface)\.co/)?{REPOSITORY}"
    r"(?::(?P<quantisation>[\w.-]+)|/(?:tree/main/?)?|/blob/main/(?P<file>[^?#]+\.gguf))?"
    r"(?:\?show_file_info=(?P<shown>[^&#]+\.gguf))?"
)
OLLAMA_TAG = re.compile(r"(https?://ollama\.com/.*|[a-z][\w.-]*(:[\w.-]+)?)")
FOR_OLLAMA = (
    "Ollama's library is its own. If the host's Ollama has the model, bring it over with "
    "`llamawright import-command --ollama` or `llamawright add-model --model NAME`. Otherwise "
    "find its GGUF repository on Hugging Face, and write hf:OWNER/REPO:QUANT."
)


def source_of(name: str) -> str:
    """Spell a repository or its page as hf:OWNER/REPO. Anything else stays as it is."""
    found = ON_THE_HUB.fullmatch(name)
    if not found or found["repository"].endswith(".gguf"):
        return name
    source = f"hf:{found['repository']}"
    if file := found["file"] or found["shown"]:
        return f"{source}/{unquote(file)}"
    quantisation = found["quantisation"]
    return source if quantisation in (None, "latest") else f"{source}:{quantisation}"


def is_an_ollama_tag(name: str) -> bool:
    is_ours = name.startswith(("hf:", "upload:")) or name.endswith(".gguf")
    return not is_ours and bool(OLLAMA_TAG.fullmatch(name))
