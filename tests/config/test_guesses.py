"""What people write before they have read the manual."""

import json
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from llamawright.agent.errors import BadInput
from llamawright.config.document import Document
from llamawright.config.loading import parse_host
from llamawright.config.reference import schema_text


def host_with(line, top="", model="/a.gguf"):
    text = f"local: true\n{top}\nservers:\n  chat:\n    model: {model}\n    {line}\n"
    host = parse_host(Document(Path("box.yaml"), text.encode()))
    Draft7Validator(json.loads(schema_text())).validate(yaml.safe_load(text))
    return host


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        ("thinking", "`reasoning`"),
        ("ttl", "`idle_unload`"),
        ("keep_alive", "`idle_unload`"),
        ("OLLAMA_NUM_PARALLEL", "`parallel`"),
        ("num_ctx", "`context`"),
        ("ctx-size", "`context`"),
        ("ngl", "`gpu_layers`"),
        ("flash_attn", "`flash_attention`"),
        ("treads", "`threads`"),
        ("backend", "`engine.backend`"),
        ("max_tokens", r"`args`, as in \[--n-predict"),
        ("lora", "Did you mean `adapter`"),
        ("seed", r"`args`, as in \[--seed"),
        ("frequency_penalty", r"`args`, as in \[--frequency-penalty"),
        ("system_prompt", "`names.NAME.system`"),
        ("stream", "each request"),
    ],
)
def test_a_guessed_setting_gets_the_right_one(key, advice):
    with pytest.raises(BadInput, match=advice):
        host_with(f"{key}: 1")


@pytest.mark.parametrize("key", ["colour", "priority", "timeout", "description", "restart", "tools", "poll"])
def test_no_setting_is_suggested_by_chance(key):
    with pytest.raises(BadInput, match="goes in `args`") as refusal:
        host_with(f"{key}: 1")
    assert "Did you mean" not in refusal.value.cause


def test_yaml_as_it_is_usually_written():
    kwargs = "chat_template_kwargs:\n      enable_thinking: False\n      n: 2\n      text: '3'\n      effort: low"
    chat = host_with(f"listen: localhost\n    alias: [a, b]\n    {kwargs}", "door: {listen: localhost}").servers["chat"]
    assert (chat.listen, chat.alias, chat.aliases) == ("127.0.0.1", "a", ("b",))
    assert json.loads(chat.chat_template_kwargs) == {"enable_thinking": False, "n": 2, "text": "3", "effort": "low"}
    assert host_with("alias: [a, b]").servers["chat"].alias == "a"


def test_a_key_is_a_secret_like_any_other():
    host = host_with("api_key: {env: MINE}", "door: {api_key: {file: /key}}")
    assert (host.servers["chat"].api_key, host.server_keys["chat"].env) == (True, "MINE")
    assert (host.door.api_key, host.door.keys[0].file) == (True, Path("/key"))
    with pytest.raises(BadInput, match=r"box.yaml:6: servers.chat.api_key.evn: .*env, file"):
        host_with("api_key: {evn: MINE}")


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("hf.co/me/a-GGUF:Q8_0", "hf:me/a-GGUF:Q8_0"),
        ("me/a.1", "hf:me/a.1"),
        ("https://huggingface.co/me/a/tree/main", "hf:me/a"),
        ("https://huggingface.co/me/a/blob/main/q/a%20b.gguf", "hf:me/a/q/a b.gguf"),
        ("https://huggingface.co/me/a?show_file_info=a.gguf", "hf:me/a/a.gguf"),
        ("https://huggingface.co/me/a/resolve/main/a.gguf", "https://huggingface.co/me/a/resolve/main/a.gguf"),
        ("models/a.gguf", str(Path("models/a.gguf").absolute())),
    ],
)
def test_each_way_to_name_a_model(name, source):
    assert host_with("", model=name).servers["chat"].model[0].source == source


@pytest.mark.parametrize("tag", ["llama3.2:3b", "gemma3", "https://ollama.com/library/gemma3"])
def test_an_ollama_tag_is_explained(tag):
    with pytest.raises(BadInput, match="Ollama's library"):
        host_with("", model=tag)
