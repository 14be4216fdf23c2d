"""What a server is and can do, from its models' headers, its arguments and the gate's checks."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from ..engines import flags
from ..engines.engine import USUAL_UBATCH
from ..engines.ik_llama_cpp import IkLlamaCpp
from ..errors import Failure
from ..spec.traits import Ability, Traits
from ..store.state import Generation, Model
from ..system.files import read_text
from .gguf import FILL_IN_KEY, Header
from .shape import Shape, show_tool_calls

# In the order of `general.file_type`. A dash stands for one that is gone.
QUANTISATIONS = """
    F32 F16 Q4_0 Q4_1 - - - Q8_0 Q5_0 Q5_1 Q2_K Q3_K_S Q3_K_M Q3_K_L Q4_K_S Q4_K_M Q5_K_S Q5_K_M
    Q6_K IQ2_XXS IQ2_XS Q2_K_S IQ3_XS IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ3_M IQ2_S IQ2_M IQ4_XS IQ1_M BF16
    - - - TQ1_0 TQ2_0 MXFP4
""".split()  # noqa: SIM905
QUANTISATION_IN_A_NAME = re.compile(r"(?<![A-Z0-9])I?Q\d(_[A-Z0-9]+)+")
FILE_ENDING = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$", re.IGNORECASE)
NO_NAME = re.compile(r"(sha256.)?[0-9a-f]{32,}|(ggml-)?model([-.].*)?|", re.IGNORECASE)
THOUGHT = re.compile(r"enable_thinking|reasoning_(content|effort)|<(seed:)?think>|\[THINK\]")
TOOL_CHECKS = "tool-call:"  # how their names begin


def traits_of(generation: Generation) -> Traits:
    """Headers are slow to read, so a generation keeps its traits once it has served."""
    traits = generation.traits or read_traits(generation)
    settings = flags.settings_of(generation.settings, generation.arguments)
    at_least = (settings.context or 0) // (settings.parallel or 1)
    limits = (traits.context, generation.context or at_least)
    return replace(traits, context=min(filter(None, limits), default=None))


def read_traits(generation: Generation) -> Traits:
    model = generation.model
    shape = _shape_of(model)
    metadata = shape.header.metadata
    names = (FILE_ENDING.sub("", model.name), str(metadata.get("general.name", "")))
    return Traits(
        title=next((name for name in names if not NO_NAME.fullmatch(name)), names[0]),
        size=model.size + (generation.projector.size if generation.projector else 0),
        parameters=shape.header.parameters,
        quantisation=_quantisation(model, shape),
        family=shape.architecture,
        width=shape.number("embedding_length"),
        context=_longest_text(generation, shape),
        trained_context=shape.trained_context,
        tokeniser=str(metadata.get("tokenizer.ggml.model", "")),
        abilities=tuple(_abilities(generation, shape)),
        identity=model.identity,
        acquired_at=model.acquired_at,
    )


def _shape_of(model: Model) -> Shape:
    try:
        return Shape.of(model)
    except (Failure, OSError):  # a server that has lost its file goes on serving
        return Shape(Header({}, {}))


def _quantisation(model: Model, shape: Shape) -> str:
    number = shape.header.metadata.get("general.file_type")
    if isinstance(number, int) and 0 <= number < len(QUANTISATIONS):
        return QUANTISATIONS[number].strip("-")
    in_its_name = QUANTISATION_IN_A_NAME.search(model.name.upper())
    return in_its_name[0] if in_its_name else ""


def _longest_text(generation: Generation, shape: Shape) -> int | None:
    """A server that encodes texts has limits besides its context."""
    settings = flags.settings_of(generation.settings, generation.arguments)
    if settings.kind == "chat":
        return None
    in_pieces = generation.build.engine != IkLlamaCpp.name and shape.pools_its_last_token
    at_once = None if in_pieces else settings.ubatch or USUAL_UBATCH
    return min(filter(None, (shape.trained_context, at_once)), default=None)


def _abilities(generation: Generation, shape: Shape) -> Iterator[Ability]:
    kind = flags.settings_of(generation.settings, generation.arguments).kind
    if kind != "chat":
        yield kind
        return
    yield "completion"
    templates = _templates(generation, shape)
    if _calls_tools(generation, templates):
        yield "tools"
    projector = _shape_of(generation.projector).header.metadata if generation.projector else {}
    hears = bool(projector.get("clip.has_audio_encoder"))
    if generation.projector or {"--mmproj", "-mm"} & set(generation.arguments):
        if projector.get("clip.has_vision_encoder", not hears):
            yield "vision"
        if hears:
            yield "audio"
    if any(map(THOUGHT.search, templates)):
        yield "thinking"
    if {FILL_IN_KEY, "tokenizer.ggml.prefix_token_id"} & shape.header.metadata.keys():
        yield "insert"


def _templates(generation: Generation, shape: Shape) -> list[str]:
    """List those that the engine goes by. The name of a built-in one stands for its text."""
    given = dict(pairwise(generation.arguments))
    if file := given.get("--chat-template-file"):
        return list(filter(None, [read_text(Path(file))]))
    return [given["--chat-template"]] if "--chat-template" in given else shape.templates


def _calls_tools(generation: Generation, templates: list[str]) -> bool:
    """Some engines improvise calls, so what the gate has seen counts before the template."""
    if any(name.startswith(TOOL_CHECKS) for name in generation.checks_passed):
        return True
    if templates:
        return generation.settings.jinja and show_tool_calls(templates)
    return not any(name.startswith(TOOL_CHECKS) for name in generation.checks_answered)
