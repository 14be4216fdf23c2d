"""What an engine would refuse or silently drop is known from the settings."""

import pytest

from llamawright.agent.engines import conflicts
from llamawright.agent.spec import EngineSpec, ModelSource, ServerSpec

FILE = (ModelSource(source="/a.gguf"),)
IK = EngineSpec(name="ik_llama.cpp")
MTP = {"draft": FILE, "speculation": "mtp"}


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        ({"draft": FILE, "parallel": 2}, "`speculation` and `parallel`"),
        ({"speculation": "ngram-mod", "args": ("-np", "2")}, "`speculation` and `parallel`"),
        (MTP | {"mmproj": FILE}, "both `mmproj` and a `draft`"),
        ({"kind": "reranking"}, "cannot serve `kind: reranking`"),
    ],
)
def test_what_ik_refuses_and_llama_cpp_takes(settings, refusal):
    server = ServerSpec(model=FILE, **settings)
    assert refusal in " ".join(conflicts.refusals(server, IK))
    assert not list(conflicts.refusals(server, EngineSpec(name="llama.cpp")))


@pytest.mark.parametrize(
    ("engine", "settings", "remark"),
    [
        (IK, MTP | {"parallel": 2}, "drops MTP"),
        (EngineSpec(name="ik_llama.cpp", ref="old"), {"draft": FILE, "parallel": 2}, "does not start"),
        (IK, {"speculation": "ngram-mod", "mmproj": FILE}, "drops n-gram"),
        (IK, MTP | {"speculation_autotune": True, "draft_length": 2}, "overrides what `speculation_autotune`"),
        (IK, {"reasoning": "off", "reasoning_budget": 9}, "has no effect"),
        (EngineSpec(backend="cuda"), {"cache_type_k": "iq4_nl"}, "leaves the GPU"),
    ],
)
def test_what_starts_but_not_as_asked_gets_a_remark(engine, settings, remark):
    server = ServerSpec(model=FILE, **settings)
    assert remark in " ".join(conflicts.among_settings(server, engine))
    assert not list(conflicts.refusals(server, engine))
