"""Generated start scripts: the import agrees with real bash, or names what it could not tell."""

from collections import Counter
from pathlib import Path

import pytest

from llamawright.agent.errors import BadInput
from llamawright.importer.host_text import host_text, servers_in
from tests.lab import start_scripts
from tests.lab.start_scripts import KEY, VALUES

SETTINGS = {
    "-m": "model",
    "-c": "context",
    "-t": "threads",
    "-ub": "ubatch",
    "-ngl": "gpu_layers",
    "--alias": "alias",
    "-ot": "override_tensors",
    "--chat-template-kwargs": "chat_template_kwargs",
    "--metrics": "metrics",
    "--batch-size": "batch",
}
CALLERS = [({}, []), ({"MODE": "fast"}, ["big"])]


def flags_in(record):
    _folder, batch, key, *words = record
    given = {"--batch-size": batch, "--api-key": key}
    remaining = iter(words)
    for flag in remaining:
        given[flag] = "true" if VALUES[flag] is None else next(remaining)
    return {flag: value for flag, value in given.items() if value}


def faults_of(server, real, may_name):
    """Yield what is neither exact nor named, and "named" for each value that is only that."""
    notes = " ".join(server.notes)
    for flag, setting in SETTINGS.items():
        value = server.block.get(setting)
        value = value[0] if isinstance(value, tuple) else value
        if value == real.get(flag):
            continue
        is_named = f"`{flag}" in notes or "may hold more flags" in notes
        yield "named" if may_name and is_named and value in (None, "CHANGE-ME") else f"{flag} is {value}"
    for flag, setting, usual in (("--host", "listen", "127.0.0.1"), ("--port", "port", "8080")):
        if server.block[setting] != real.get(flag, usual):
            is_named = flag in notes or "not certain" in notes or "may hold more flags" in notes
            yield "named" if may_name and is_named and server.block[setting] == usual else f"{setting} is wrong"
    if "--api-key" in real and server.block.get("api_key") != "true":
        yield "the key is lost"
    if "-ngl" in real and server.backend == "cpu":
        yield "the GPU is lost"


@pytest.mark.parametrize("scripts", [200, pytest.param(10_000, marks=pytest.mark.extended)])
def test_each_is_exact_or_named_and_exact_where_nothing_is_in_doubt(tmp_path, scripts):
    endings, faults = Counter(), {}
    for seed in range(scripts):
        script = start_scripts.Generator(seed)
        try:
            servers = servers_in(script.text, Path("start.sh"))
        except BadInput as refusal:
            faults[seed] = [refusal.cause]
            continue
        assert list(servers) == ["chat"] and KEY not in host_text(servers, ""), script.text
        for environment, arguments in CALLERS[: 1 if script.is_certain else 2]:
            real = flags_in(start_scripts.run(tmp_path, script.text, environment, arguments))
            found = set(faults_of(servers["chat"], real, may_name=not script.is_certain))
            endings["named" if found else "exact"] += 1
            if found - {"named"}:
                faults[seed] = sorted(found)
    assert faults == {}, start_scripts.Generator(min(faults)).text
    assert endings["exact"] > scripts / 2 and endings["named"] > scripts / 10
