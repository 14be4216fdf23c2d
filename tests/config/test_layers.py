"""Settings that hosts share."""

import pytest

from llamawright.agent.errors import BadInput
from llamawright.config.loading import host_files, hosts_in, load_host


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("LLAMAWRIGHT_HOSTS", str(tmp_path))
    return lambda **files: [(tmp_path / f"{name}.yaml").write_text(text) for name, text in files.items()]


def test_a_host_wins_over_its_groups_in_order_and_they_over_the_defaults(write):
    write(
        _defaults="ssh: me@box.lan\nservers: {chat: {model: /a.gguf, port: 1, top_k: 1, threads: 1, args: [-a, b]}}",
        _gpu="servers: {chat: {port: 2, top_k: 2, threads: 2}}",
        _big="servers: {chat: {port: 3, top_k: 3}}",
        box="local: true\ngroups: [gpu, big, plain]\nservers: {chat: {port: 4, args: [--jinja]}}",
    )
    host = load_host("box")
    chat = host.servers["chat"]
    assert (chat.port, chat.top_k, chat.threads, chat.args, host.ssh) == (4, 3, 2, ("--jinja",), None)
    assert list(host_files()) == hosts_in("plain") == ["box"]
    assert load_host("demo").servers["chat"].top_k is None


def test_a_mistake_in_a_shared_file_names_that_file(write):
    write(_defaults="local: true\ngate:\n  tolerance: lots\n", box="servers: {chat: {model: /a.gguf}}")
    with pytest.raises(BadInput, match=r"_defaults\.yaml:3: gate\.tolerance"):
        load_host("box")


def test_a_shared_file_may_be_empty_but_names_no_groups(write):
    write(_defaults="# nothing yet\n", box="local: true\nservers: {chat: {model: /a.gguf}}")
    assert load_host("box").local
    write(_defaults="groups: [lab]")
    with pytest.raises(BadInput, match=":1: groups are not inherited"):
        load_host("box")
