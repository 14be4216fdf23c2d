"""From a real Ollama to a host on real llama.cpp, with one import and one provision."""

import math
import shutil

import ollama
import pytest
import yaml

from tests.lab.controller import Controller
from tests.lab.engines import COMPILE_PATIENCE, host_ccache, repository
from tests.lab.gguf import as_an_embedding_model
from tests.lab.ollama import Ollama
from tests.lab.ollama_store import end_ollamas_of

pytestmark = pytest.mark.engine

CHATML = "{{- range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}<|im_start|>assistant\n"
BASE = '''FROM {file}
TEMPLATE """{template}"""
PARAMETER temperature 0
PARAMETER repeat_penalty 1
PARAMETER num_predict 8
PARAMETER num_ctx 2048
PARAMETER num_thread 1
'''
GUIDE = """FROM smollm2:135m
SYSTEM You are a guide to France.
MESSAGE user What is the capital of Italy?
MESSAGE assistant The capital of Italy is Rome.
PARAMETER stop " Paris"
"""
CHATS = [
    [{"role": "user", "content": "What is the capital of France?"}],
    [{"role": "user", "content": text} for text in ("Hello.", "What colour is grass?")],
]


def what_a_client_gets(url):
    client = ollama.Client(host=url)
    answers = [client.chat(model, chat) for model in ("smollm2:135m", "guide") for chat in CHATS]
    (embedding,) = client.embed("finder", "A walk by the Seine").embeddings
    names = {model.model for model in client.list().models}
    return [(each.message.content.strip(), each.prompt_eval_count) for each in answers], embedding, names


def test_the_same_client_gets_the_same_answers_even_once_ollama_is_gone(smol, tmp_path):
    host, theirs = Controller(tmp_path), Ollama(tmp_path / "ollama")
    host.patience = COMPILE_PATIENCE
    host.environment |= host_ccache() | {"OLLAMA_MODELS": str(theirs.store)}
    defaults = {"supervisor": "background", "engine": {"source": str(repository("llama.cpp"))}}
    defaults["gate"] = {"skip": ["long-prompt", "concurrency", "prompt-cache", "tool-call", "json-schema"]}
    (host.file.parent / "_defaults.yaml").write_text(yaml.safe_dump(defaults))

    def is_as_before():
        now = what_a_client_gets(theirs.url)
        assert now[0] == answers and now[2] == names
        assert math.dist(now[1], embedding) < 0.1

    with theirs:
        try:
            theirs.create("smollm2:135m", BASE.format(file=smol, template=CHATML))
            theirs.create("guide", GUIDE)
            finder = as_an_embedding_model(smol, tmp_path / "finder.gguf")
            theirs.create("finder", f"FROM {finder}\nPARAMETER num_ctx 512\nPARAMETER num_thread 1")
            answers, embedding, names = what_a_client_gets(theirs.url)
            assert "Paris" in answers[0][0] and "Paris" not in answers[2][0] and answers[2][1] > answers[0][1]

            host.run("import-command", "--ollama", "--local")
            host.run("provision", "--yes")
            assert theirs.process.wait(10) is not None
            assert set(host.status()["servers"]) == {"smollm2-135m", "finder"}
            is_as_before()

            shutil.rmtree(theirs.home)
            assert host.run("provision", "--json").json["changed"] is False
            for server in ("smollm2-135m", "finder"):
                host.run("unload", "--server", server)
            is_as_before()

            theirs.home.mkdir()
            host.run("destroy", "--yes")
            assert ollama.Client(host=theirs.url).list().models == []
        finally:
            host.run("destroy", "--yes", expect=None)
            end_ollamas_of(theirs.store)
