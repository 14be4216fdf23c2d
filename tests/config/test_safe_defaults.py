"""A host file that we write opens only what it must, and none fetches what the network could alter."""

import pytest

from llamawright.config.document import Document
from llamawright.config.loading import parse_host
from tests.config.test_door import PRESETS, imported
from tests.config.test_host_files import GOOD, VM, parse, problems
from tests.lab.shipped import shipped_host

LAN, LOOPBACK = "0.0.0.0", "127.0.0.1"
SUM = "a" * 64
HTTP_MODEL = GOOD.replace("/models/a.gguf", "http://nas.lan/a.gguf")
HTTP_IMAGE = GOOD.replace("local: true\n", f"{VM}  image_url: http://nas.lan/a.qcow2\n")
UNPROTECTED = {
    "model": (HTTP_MODEL, 6, "`sha256`"),
    "draft": (GOOD + "    draft:\n      - /d.gguf\n      - http://10.0.0.2/d.gguf\n", 10, "`sha256`"),
    "image": (HTTP_IMAGE, 6, "`image_checksum`"),
    "engine": (GOOD.replace("name: llama.cpp", "source: http://nas.lan/llama.cpp.git"), 3, "https"),
    "other engine": (GOOD.replace("name: llama.cpp", "other: git://nas.lan/ik.git"), 3, "https"),
    "server's engine": (GOOD + "    engine: {source: 'http://nas.lan/a'}\n", 8, "https"),
    "hub": (GOOD + "hf_endpoint: http://nas.lan\n", 8, "https"),
    "releases": (GOOD.replace("name: llama.cpp", "releases: http://nas.lan/releases"), 3, "https"),
}


@pytest.mark.parametrize(("text", "line", "fix"), UNPROTECTED.values(), ids=UNPROTECTED)
def test_a_download_that_nothing_vouches_for_is_refused_unless_the_network_is_trusted(text, line, fix):
    (problem,) = problems(text)
    assert problem.startswith(f"/hosts/box.yaml:{line}: ") and fix in problem and "`trust_http: true`" in problem
    assert parse(text + "trust_http: true\n").trust_http


@pytest.mark.parametrize(
    "text",
    [
        HTTP_MODEL.replace("http:", "https:"),
        *(HTTP_MODEL.replace("nas.lan", own) for own in ("127.0.0.1:81", "localhost", "[::1]")),
        GOOD.replace("/models/a.gguf", f"{{source: 'http://nas.lan/a.gguf', sha256: {SUM}}}"),
        GOOD.replace("name: llama.cpp", f"{{source: 'http://nas.lan/a.tgz', sha256: {SUM}}}"),
        HTTP_IMAGE.replace("  image_url", f"  image_checksum: {SUM}\n  image_url"),
    ],
    ids=["https", "loopback", "localhost", "IPv6 loopback", "model", "archive", "image"],
)
def test_a_checksum_tls_or_loopback_will_do(text):
    assert not parse(text).trust_http


@pytest.mark.parametrize(
    ("words", "door", "servers"),
    [
        (["--ssh", "me@box.lan"], LAN, LOOPBACK),
        (["--ssh", "me@box.lan", "--port", "8888"], LAN, LOOPBACK),
        (["--ssh", "me@box.lan", "--door", "none"], None, LAN),
    ],
)
def test_init_and_add_model_open_only_the_door_if_there_is_one(controller, words, door, servers):
    controller.run("init", *words)
    controller.run("add-model", "--model", "/embed.gguf")
    host = parse_host(Document(controller.file))
    assert (host.door and host.door.listen) == door
    assert [server.listen for server in host.servers.values()] == [servers] * 2


def test_a_model_of_llama_swaps_is_reached_only_by_the_door():
    host = imported("models:\n  a:\n    cmd: llama-server -m /a.gguf --host 0.0.0.0 --port ${PORT}\n")
    assert (host.servers["a"].listen, host.servers["a"].api_key) == (LOOPBACK, None)


@pytest.mark.parametrize(("listen", "api_key"), [(LOOPBACK, None), (LAN, False)])
def test_a_router_on_loopback_does_not_switch_the_doors_key_off(tmp_path, listen, api_key):
    (tmp_path / "presets.ini").write_text(PRESETS)
    door = imported(f"llama-server --models-preset presets.ini --host {listen}", tmp_path / "start.sh").door
    assert (door.listen, door.api_key) == (listen, api_key)


@pytest.mark.parametrize(
    "command", ["llama-server --ssl-key-file k --ssl-cert-file c", "LLAMA_ARG_SSL_KEY_FILE=k llama-server"]
)
def test_a_server_that_had_tls_does_not_face_the_lan_without_it(command):
    (server,) = imported(f"{command} -m /a.gguf --host 0.0.0.0 --api-key hush").servers.values()
    assert (server.listen, server.api_key) == (LOOPBACK, True)


@pytest.mark.parametrize("name", ["demo", "ironkeep", "foundry"])
def test_no_example_logs_requests(name):
    for server in shipped_host(name).servers.values():
        assert server.verbosity is None and not {"-v", "--verbose", "-lv", "--verbosity"} & set(server.args)
