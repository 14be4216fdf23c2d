"""The batch that an embedding or reranking server needs."""

from dataclasses import replace

from ..engines import flags
from ..engines.engine import USUAL_BATCH, USUAL_UBATCH
from ..engines.ik_llama_cpp import IkLlamaCpp
from ..models.shape import Shape
from ..spec import EngineSpec, ServerSpec


def with_batch_for_whole_texts(server: ServerSpec, engine: EngineSpec, shape: Shape) -> ServerSpec:
    """Let a server that encodes texts take any that fits its context.

    The engines refuse one that is longer than `ubatch`, unless llama.cpp can read it in pieces.
    """
    given = flags.lifted(server)
    in_pieces = engine.name != IkLlamaCpp.name and shape.pools_its_last_token
    if given.kind == "chat" or given.ubatch or given.batch or in_pieces:
        return server
    slots = 1 if given.unified_kv else given.parallel or 1
    longest = shape.trained_context
    if given.context:
        longest = min(longest, given.context // slots)
    if longest <= USUAL_UBATCH:
        return server
    return replace(server, ubatch=longest, batch=max(longest, USUAL_BATCH))
