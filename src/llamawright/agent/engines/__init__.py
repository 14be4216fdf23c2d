"""What we know about each engine.

A third engine needs more than a module here and an entry in `ENGINES`. These places also assume
that an engine is either llama.cpp or ik_llama.cpp: `conflicts` and `defaults` in this package;
`spec`, `builds`, `candidates`, `doctor`, `models`, `sizing` and `tuning` in the agent; and the
controller's `config.importing`.
"""

from .engine import Engine
from .ik_llama_cpp import IkLlamaCpp
from .llama_cpp import LlamaCpp

__all__ = ["ENGINES", "Engine", "engine_named"]

ENGINES: dict[str, Engine] = {engine.name: engine for engine in (LlamaCpp(), IkLlamaCpp())}


def engine_named(name: str) -> Engine:
    """Return the engine of that name. `auto` stands for llama.cpp."""
    return ENGINES[LlamaCpp.name if name == "auto" else name]
