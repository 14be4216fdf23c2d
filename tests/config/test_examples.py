"""The shipped host files mean what the two published commands mean."""

import shlex

import pytest

from llamawright.agent.engines import arguments, engine_named
from tests.lab.shipped import shipped_host

LONG = {
    "-fa": "--flash-attn",
    "-c": "--ctx-size",
    "-np": "--parallel",
    "-ctk": "--cache-type-k",
    "-ctv": "--cache-type-v",
}
OURS_TO_SET = ("--model", "-m", "--model-draft", "--host", "--port")
LOGS_REQUESTS = "--verbosity"


def flags_of(words):
    groups = {}
    for word in words:
        if word.startswith("-"):
            values = groups.setdefault(LONG.get(word, word), [])
        else:
            values.append(word)
    return {flag: values for flag, values in groups.items() if flag not in (*OURS_TO_SET, LOGS_REQUESTS)}


def rendered(name):
    host = shipped_host(name)
    return arguments.preferred(arguments.wanted_options(engine_named(host.engine.name), host.servers["chat"], 4))


# llama.cpp has deprecated the example's `enable_thinking`.
FOUNDRYS_THINKING = {
    "--reasoning": ["on"],
    "--chat-template-kwargs": ['{"preserve_thinking": true, "reasoning_effort": "xhigh"}'],
}


@pytest.mark.parametrize(
    ("name", "example", "added"), [("ironkeep", "cpu", {"--threads": ["4"]}), ("foundry", "gpu", FOUNDRYS_THINKING)]
)
def test_flag_for_flag(shared, name, example, added):
    original = shlex.split((shared / f"data/examples/{example}-example.txt").read_text().replace("\\\n", " "))[1:]
    assert flags_of(rendered(name)) == flags_of(original) | added
    assert str(shipped_host(name).servers["chat"].port) == original[original.index("--port") + 1]


def test_a_recent_ik_parses_every_flag_of_ironkeep(shared):
    lines = (shared / "data/flags/ik-2026-08.txt").read_text().splitlines()
    known = {word for line in lines if not line.startswith("#") for word in line.split()}
    assert {*flags_of(rendered("ironkeep")), "--model", "--model-draft", "--api-key-file", "--host", "--port"} <= known


def test_ironkeep_speculates_with_mtp_and_both_serve_the_lan():
    assert {"--spec-type": ["mtp"], "--spec-autotune": []}.items() <= flags_of(rendered("ironkeep")).items()
    assert [shipped_host(name).servers["chat"].listen for name in ("ironkeep", "foundry")] == ["0.0.0.0"] * 2
