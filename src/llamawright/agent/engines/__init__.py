"""What we know about each engine. Another engine is one module and a line here."""

from .engine import Engine
from .ik_llama_cpp import IkLlamaCpp
from .llama_cpp import LlamaCpp

__all__ = ["ENGINES", "Engine", "engine_named"]

ENGINES: dict[str, Engine] = {engine.name: engine for engine in (LlamaCpp(), IkLlamaCpp())}


def engine_named(name: str) -> Engine:
    return ENGINES[LlamaCpp.name if name == "auto" else name]
