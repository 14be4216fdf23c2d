"""The gate examines a server as it is used, and spends on a change what its risk calls for."""

import pytest
import requests

from tests.lab import gguf
from tests.lab.controller import is_healthy

pytestmark = pytest.mark.slow


def outcome_of(host):
    return host.history()[-1]["outcomes"][0]


def rejection_of(host, **fault):
    host.upstream.commit(**fault)
    said = " ".join(host.run("rebuild", expect=3).err.split())
    assert is_healthy(host.url)
    return said


def test_a_fault_that_shows_only_in_use_is_rejected_with_its_cause(local):
    local.write(servers={"chat": {"speculation": "ngram-mod"}})
    local.run("provision")
    assert outcome_of(local)["unbound"] == []
    assert "with 4 clients at once it answered" in rejection_of(local, garble_when="together")
    assert "on a cache hit it answered" in rejection_of(local, garble_when="hit")
    assert "long-prompt: recall a word: after" in rejection_of(local, garble_when="long")
    assert "the prompt cache is dead" in rejection_of(local, dead_cache=True)
    assert "it accepted no drafted token" in rejection_of(local, no_drafts=True)


def test_damage_too_fine_for_a_known_answer_is_rejected_unless_the_owner_allows_it(serving):
    assert "its next-token probabilities differ by" in rejection_of(serving, skew=0.2)
    assert outcome_of(serving)["divergence"] > 0.02
    serving.write(gate={"max_divergence": 0.5, "tolerance": 50})
    serving.run("rebuild")
    assert outcome_of(serving)["verdict"] == "promoted"


def test_a_model_that_always_thinks_is_held_to_its_answers(local):
    local.beside_the_model("thinks").write_text("always")
    local.write(gate={"checks": [{"prompt": "Is it spam or ham?", "expect": "ham", "max_tokens": 32}]})
    said = local.run("provision").err
    # Its thought has the word, and its answer has not.
    assert outcome_of(local)["unbound"] == ["your check: Is it spam or ham? /ham/"]
    assert "no build has passed them: your check" in said
    assert "answered 500" in rejection_of(local, chat_errors=True)
    assert "its thought leaks into the answer" in rejection_of(local, leak="tagged")
    assert "its thought is missing, or leaks into the answer" in rejection_of(local, leak="bare")


def test_reasoning_is_turned_off_for_a_server_or_for_one_request(local):
    def thinks(**more):
        body = {"messages": [{"role": "user", "content": "Hello"}], **more}
        answer = requests.post(f"{local.url}/v1/chat/completions", json=body, timeout=60).json()
        return "reasoning_content" in answer["choices"][0]["message"]

    local.beside_the_model("thinks").write_text("unless asked not to")
    local.write(servers={"chat": {"reasoning": "on"}})
    local.run("provision")
    assert thinks() and not thinks(chat_template_kwargs={"enable_thinking": False})
    local.write(servers={"chat": {"reasoning": False}})
    local.run("provision")
    assert not thinks() and outcome_of(local)["unbound"] == []


def test_a_new_alias_or_sampling_default_gets_a_load_and_one_answer(serving):
    def exams():
        return [(each["exam_seconds"], each["checks_passed"]) for each in serving.state()["generations"].values()]

    serving.write(servers={"chat": {"alias": "another", "temperature": 0.1}})
    serving.run("provision")
    assert exams()[0] == exams()[1] and not outcome_of(serving)["speeds"]
    serving.write(servers={"chat": {"context": 2048}})
    serving.run("provision")
    assert exams()[-1] != exams()[0] and outcome_of(serving)["speeds"]
    assert "on a cache hit" in rejection_of(serving, garble_when="hit")


def test_on_a_slow_host_the_checks_that_do_not_fit_are_left_out_and_named(local):
    local.beside_the_model("slowdown").write_text("40")
    local.write(gate={"check_limit": 4})
    assert "`gate.check_limit` left no time for these checks" in local.run("provision").err
    assert "long-prompt: recall a word" in outcome_of(local)["unbound"]


def test_a_rebuild_that_could_never_fit_is_foretold_and_costs_no_compile(local, upstream):
    upstream.commit(load_seconds=1)
    local.write(gate={"side_by_side": False, "max_downtime": 2})
    said = " ".join(local.run("provision").err.split())
    assert "`chat` cannot be rebuilt" in said and "Raise `gate.max_downtime`, to about" in said
    assert '"no-time-to-rebuild"' in local.run("doctor", "--json", expect=None).out
    assert "taking turns needs over" in rejection_of(local)
    assert len(list((local.root / "builds").iterdir())) == 1


def test_a_build_with_no_chat_page_is_said_to_have_none(local, upstream):
    upstream.commit(no_chat_page=True)
    local.write(engine={"cmake": {"LLAMA_USE_PREBUILT_UI": "ON"}})
    assert "This build has no chat page" in local.run("provision").err


def test_an_embedding_server_takes_a_text_as_long_as_its_context(local):
    gguf.write(local.model, *gguf.dense(context_length=2048))
    local.write(servers={"chat": {"kind": "embedding"}})
    local.run("provision")
    assert requests.post(f"{local.url}/v1/embeddings", json={"input": "word " * 2000}, timeout=60).ok
