"""What `connect` offers each client. tests/engine runs its scripts on real engines."""

import json

from llamawright.agent.spec.answers import OfferedModel
from llamawright.agent.spec.traits import Traits
from llamawright.display import clients
from llamawright.steps.access import Connection


def chat(context, *abilities, same_as=None):
    return OfferedModel("chat", Traits("m", context=context, abilities=("completion", *abilities)), same_as)


def by_title(models, **more):
    found = clients.clients_of(Connection("http://box.lan:8000", "k", models, **more))
    return {client.title.partition(",")[0]: client for client in found}


def test_clients_that_need_tools_get_each_model_that_has_them_once_with_its_limits():
    models = {
        "plain": chat(65536),
        "small": chat(4096, "tools"),
        "coder": chat(262144, "tools", "vision", "thinking"),
        "gpt-4o": chat(262144, "tools", same_as="coder"),
        "far": OfferedModel("remote"),
        "embed": OfferedModel("embedding"),
    }
    found = by_title(models, is_a_door=True, wait=900)
    offered = json.loads(found["OpenCode"].settings)["provider"]["llamawright"]["models"]
    assert {name: entry.get("limit") for name, entry in offered.items()} == {
        "coder": {"context": 262144, "output": 32000},
        "small": {"context": 4096, "output": 1024},
        "far": None,
    }
    assert offered["coder"]["modalities"]["input"] == ["text", "image"] and "reasoning" not in offered["small"]
    cramped, unable, unknown = found["OpenCode"].notes
    assert "`small` has 4,096" in cramped and "`plain`" in unable and "`far`" in unknown
    assert found["Home Assistant"].settings.endswith("Model: coder")
    assert "AIOHTTP_CLIENT_TIMEOUT=1200" in found["Open WebUI"].settings


def test_where_no_model_has_tools_those_clients_get_only_the_reason(capsys):
    clients.show(Connection("http://box.lan:8000", None, {"plain": chat(8192), "alias": chat(8192, same_as="plain")}))
    shown = capsys.readouterr().out
    assert shown.count("Not offered") == 2 and "Model: plain" not in shown and '"provider"' not in shown
    assert "plain m 8,192 chat alias" in " ".join(shown.split()) and "Model IDs: plain\n" in shown
    assert "base_url='http://box.lan:8000'," in shown and "from ollama" not in shown  # which needs a door


def test_a_server_that_cannot_chat_gets_no_settings_for_chat():
    found = by_title({"embed": OfferedModel("embedding")}, is_a_door=True)
    assert list(found) == ["The openai library", "The ollama library"]
    assert by_title({"rerank": OfferedModel("reranking")}) == {}
