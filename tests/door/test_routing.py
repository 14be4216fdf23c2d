"""One address and one key. These tests share a host, and change nothing on it."""

import asyncio
import gzip
import http.client
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import aiohttp
import pytest
import requests
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from tests.lab.controller import eventually, run_printed_curl
from tests.lab.door import ANSWERED_BY, QUESTION, Elsewhere, ask, give_a_door, server_block
from tests.lab.files import contents_under
from tests.lab.local import local_host
from tests.lab.ports import free_port

pytestmark = pytest.mark.xdist_group("door-routing")

KEY = "the-owners-key"
THEIR_KEY = "the-remotes-key"
BEARER = {"Authorization": f"Bearer {KEY}"}


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    with local_host(tmp_path_factory.mktemp("door")) as host, Elsewhere() as elsewhere:
        elsewhere.wake()
        host.environment |= {"OURS": KEY, "THEIRS": THEIR_KEY}
        far = {"url": f"{elsewhere.url}/api/v1/", "model": "org/Big-$1", "api_key": {"env": "THEIRS"}}
        host.door = give_a_door(host, keys=[{"env": "OURS"}], max_body="8M", remotes={"far": far})
        host.speech_port = free_port()
        speech = {"url": f"http://127.0.0.1:{host.speech_port}", "model": "voice"}
        itself = {"url": host.door, "api_key": {"env": "OURS"}}
        host.write(
            door={"remotes": {"circle": itself, "speech": speech}},
            servers={
                "chat": {"alias": "Small <b>", "aliases": ["gpt-4o", "org/small:q8"], "api_key": True},
                "embed": server_block(host.model, kind="embedding"),
                "coder": server_block(host.model, aliases=["scribe:latest"], context=2048, parallel=1),
            },
        )
        host.printed = host.run("provision").out
        host.elsewhere = elsewhere
        yield host


@pytest.fixture
def elsewhere(house):
    house.elsewhere.posts.clear()
    house.elsewhere.behave = None
    return house.elsewhere


def post(house, body, path="/v1/chat/completions", **headers):
    return requests.post(house.door + path, data=body, headers=BEARER | headers, timeout=60)


def test_provision_ends_with_a_line_that_works_and_has_nothing_left_to_do(house):
    assert "Paris" in run_printed_curl(house.printed)
    assert KEY not in house.printed
    assert house.status()["door"]["url"] == house.door
    assert house.run("plan", "--json").json["changed"] is False


@pytest.mark.parametrize(
    ("asked", "server"),
    [("chat", "chat"), ("Small <b>", "chat"), ("org/small:q8", "chat"), ("coder", "coder"), ("coder:latest", "coder")],
)
def test_a_request_goes_to_the_server_with_that_name(house, asked, server):
    answer = ask(house.door, asked, KEY)
    assert answer.headers[ANSWERED_BY] == server
    assert answer.json()["model"] == ("Small <b>" if server == "chat" else server)


def test_a_request_with_no_model_goes_to_the_first_server_of_its_kind(house):
    assert post(house, '{"prompt": "Hi", "n_predict": 2}', "/completion").headers[ANSWERED_BY] == "chat"
    assert "embedding" in post(house, '{"input": "Hi"}', "/v1/embeddings").json()["data"][0]
    assert requests.get(f"{house.door}/props?model=coder", headers=BEARER).headers[ANSWERED_BY] == "coder"


def test_only_the_requests_own_model_counts(house):
    deep = json.loads('{"a":' * 60 + "1" + "}" * 60)
    quoting = [{"role": "user", "content": 'Say {"model": "chat"}'}]
    bodies = [
        {"metadata": {"model": "chat"}, "messages": QUESTION, "model": "coder"},
        {"messages": quoting, "model": "coder"},
        {"messages": QUESTION, "metadata": deep, "model": "coder"},
    ]
    assert [post(house, json.dumps(body)).headers[ANSWERED_BY] for body in bodies] == ["coder"] * 3


@pytest.mark.parametrize("model", ["gpt-5", "constructor", "../chat", 'a"\r\nb'])
def test_an_unknown_model_gets_the_list_of_known_ones(house, model):
    answer = ask(house.door, model, KEY)
    error = answer.json()["error"]
    assert (answer.status_code, error["code"], error["type"]) == (404, "model_not_found", "invalid_request_error")
    assert "chat, Small <b>, gpt-4o, org/small:q8, embed, coder, scribe:latest, far" in error["message"]


def test_the_list_has_every_name(house):
    listed = requests.get(f"{house.door}/v1/models", headers=BEARER).json()["data"]
    names = [
        "chat",
        "Small <b>",
        "gpt-4o",
        "org/small:q8",
        "embed",
        "coder",
        "scribe:latest",
        "far",
        "circle",
        "speech",
    ]
    assert [model["id"] for model in listed] == names
    assert requests.get(f"{house.door}/v1/models/org/small:q8", headers=BEARER).json()["id"] == "org/small:q8"


@pytest.mark.parametrize("path", ["/v1/models", "/", "/metrics", "/props", "/slots", "/health?model=far"])
def test_nothing_but_health_is_open_without_the_key(house, path):
    assert requests.get(f"{house.door}/health").ok
    assert requests.get(house.door + path, headers={"Accept": "text/html"}).status_code == 401


def test_the_key_is_taken_as_openai_and_anthropic_send_it(house):
    request = {"model": "chat", "messages": QUESTION}
    path = f"{house.door}/v1/chat/completions"
    assert requests.post(path, json=request, headers={"x-api-key": KEY}).ok
    assert requests.post(path, json=request, auth=("", KEY)).status_code == 401
    assert ask(house.door, key=KEY + "x").json()["error"]["code"] == "invalid_api_key"


def test_a_stranger_is_turned_away_before_the_body_is_read(house):
    with socket.create_connection(("127.0.0.1", house.settings["door"]["port"]), timeout=30) as link:
        link.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nHost: door\r\nContent-Length: 5000000\r\n\r\n")
        assert link.recv(12) == b"HTTP/1.1 401"


def test_a_servers_own_port_keeps_its_own_key_and_takes_any_name(house):
    own_key = (house.root / "keys/chat").read_text().strip()
    assert ask(house.url, "whatever", own_key).headers[ANSWERED_BY] == "chat"
    assert [ask(house.url, key=key).status_code for key in (None, KEY)] == [401, 401]
    assert [requests.get(house.url + path).status_code for path in ("/health", "/slots", "/props")] == [200, 401, 401]


def test_a_browsers_script_may_call(house):
    asking = {"Origin": "http://localhost:3000", "Access-Control-Request-Headers": "authorization"}
    answer = requests.options(f"{house.door}/v1/chat/completions", headers=asking)
    assert (answer.status_code, answer.headers["Access-Control-Allow-Headers"]) == (204, "authorization")
    assert answer.headers["Access-Control-Allow-Origin"] == asking["Origin"]
    assert answer.headers["Access-Control-Allow-Credentials"] == "true"


@pytest.mark.parametrize("in_chunks", [False, True])
def test_a_picture_passes_whole_and_only_the_name_changes(house, elsewhere, in_chunks):
    body = b'{"seed": 18446744073709551615, "top_p": 1.0, "x": "\xc3\xa9%s", "model" : "far"}' % (b"A" * 7_000_000)
    chunks = (body[start : start + 8192] for start in range(0, len(body), 8192))
    answer = post(house, chunks if in_chunks else body, "/v1/messages?beta=true", **{"x-api-key": KEY})
    assert (answer.json(), answer.headers[ANSWERED_BY]) == ({"from": "elsewhere"}, "far")
    (got,) = elsewhere.posts
    assert got.body == body.replace(b'"model" : "far"', b'"model" : "org/Big-$1"')
    assert (got.path, got.headers["Authorization"]) == ("/api/v1/messages?beta=true", f"Bearer {THEIR_KEY}")
    assert KEY not in str(got.headers)


def test_a_form_with_a_file_is_routed_too(house, elsewhere):
    sound = bytes(range(256)) * 100
    path = f"{house.door}/v1/audio/transcriptions"
    assert requests.post(path, headers=BEARER, data={"model": "far"}, files={"file": sound}).ok
    assert sound in elsewhere.posts[0].body and b"\r\n\r\norg/Big-$1\r\n" in elsewhere.posts[0].body


def test_a_body_over_the_limit_is_refused_in_words(house):
    answer = post(house, b" " * 9_000_000)
    assert answer.status_code == 413 and "door.max_body" in answer.json()["error"]["message"]


def test_a_stream_is_not_buffered_and_one_that_has_begun_is_never_sent_again(house, elsewhere):
    seen = []

    def begin_and_die(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n")
        eventually(lambda: seen)

    elsewhere.behave = begin_and_die
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        for line in ask(house.door, "far", KEY, stream=True).iter_lines(1):
            seen.append(line)
    assert (seen, len(elsewhere.posts)) == ([b"first"], 1)


def test_a_request_that_kills_its_server_is_given_up(house, elsewhere):
    elsewhere.behave = lambda handler: None
    answer = ask(house.door, "far", KEY)
    assert (answer.status_code, answer.json()["error"]["code"], len(elsewhere.posts)) == (502, "model_failed", 3)


def test_a_servers_own_errors_reach_the_client_as_they_are(house, elsewhere):
    elsewhere.behave = lambda handler: handler.answer(401, {"error": "theirs"})
    assert (ask(house.door, "far", KEY).json(), len(elsewhere.posts)) == ({"error": "theirs"}, 1)


def test_a_client_that_hangs_up_is_hung_up_for(house, elsewhere):
    ends = []
    elsewhere.behave = lambda handler: ends.append(handler.rfile.read(1))
    with closing(http.client.HTTPConnection(house.door.removeprefix("http://"))) as client:
        client.request("POST", "/v1/chat/completions", json.dumps({"model": "far", "messages": []}), BEARER)
        eventually(lambda: elsewhere.posts)
    assert eventually(lambda: ends) == [b""]


def test_doors_that_point_at_one_another_say_so(house):
    assert ask(house.door, "circle", KEY).json()["error"]["code"] == "loop"


def test_no_prompt_reaches_a_file_and_keys_only_private_ones(house, elsewhere):
    secret = [{"role": "user", "content": "my-private-words"}]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda model: ask(house.door, model, KEY, body={"messages": secret}), ["chat", "far", "none"]))
    time.sleep(0.2)
    files = contents_under(house.root, but_for=["work"])
    assert [path for path in files if b"my-private-words" in files[path]] == []
    with_a_key = [path for path in files if {KEY.encode(), THEIR_KEY.encode()} & set(files[path].split(b'"'))]
    assert sorted(path.name for path in with_a_key) == ["door.copy.json", "door.json", "routes.json"]
    assert {path.stat().st_mode & 0o777 for path in with_a_key} == {0o600}


def test_the_metrics_are_the_hosts_and_the_doors(house):
    text = requests.get(f"{house.door}/metrics", headers=BEARER).text
    families = {family.name: family.samples for family in text_string_to_metric_families(text)}
    assert [sample.value for sample in families["llamawright_door_loaded"]] == [1, 1, 1]
    assert len(families["llamawright_generation_info"]) == 3


def test_connect_prints_what_a_client_needs(house):
    found = house.run("connect", "--json").json
    assert (found["base_url"], found["api_key"]) == (f"{house.door}/v1", KEY)
    (opencode,) = [text for title, text in found["clients"].items() if title.startswith("OpenCode")]
    provider = json.loads(opencode)["provider"]["llamawright"]
    assert "coder" in provider["models"] and "embed" not in provider["models"]
    assert f"OPENAI_API_BASE_URL={house.door}/v1" in house.run("connect").out
    own = house.run("connect", "--server", "chat", "--json").json
    assert ask(own["base_url"].removesuffix("/v1"), own["models"][0], own["api_key"]).ok
    assert "door.keys" in house.run("rotate-key", expect=2).err


@pytest.mark.parametrize("asked", ["Coder", "SCRIBE"])
def test_a_name_is_found_in_any_case_and_without_latest(house, asked):
    assert ask(house.door, asked, KEY).headers.get(ANSWERED_BY) == "coder"


def test_a_model_inside_the_request_is_not_its_own(house):
    inner = {"messages": QUESTION, "metadata": {"model": "Camry"}}
    assert post(house, json.dumps(inner)).headers.get(ANSWERED_BY) == "chat"
    assert post(house, json.dumps(inner), "/v1/chat/completions?model=coder").headers.get(ANSWERED_BY) == "coder"
    deep = {"metadata": {"model": "chat", "x": json.loads("[" * 60 + "]" * 60)}, "messages": QUESTION, "model": "coder"}
    assert post(house, json.dumps(deep)).headers[ANSWERED_BY] == "coder"


def test_a_compressed_body_is_refused_and_not_misrouted(house):
    body = gzip.compress(json.dumps({"model": "coder", "messages": QUESTION}).encode())
    assert post(house, body, **{"Content-Encoding": "gzip"}).status_code == 415


def test_a_form_whose_names_have_no_quotes_is_routed(house, elsewhere):
    body = "--x\r\nContent-Type: text/plain\r\nContent-Disposition: form-data; name=model\r\n\r\nfar\r\n--x--\r\n"
    post(house, body, "/v1/audio/transcriptions", **{"Content-Type": 'multipart/form-data; boundary="x"'})
    assert [each.body for each in elsewhere.posts] == [body.replace("far", "org/Big-$1").encode()]


def test_the_list_has_each_models_context(house):
    assert requests.get(f"{house.door}/v1/models/coder", headers=BEARER).json()["meta"]["n_ctx"] == 2048


def test_a_streams_own_headers_pass_and_the_origin_does_not(house, elsewhere):
    head = b"HTTP/1.1 200 OK\r\nX-Accel-Buffering: no\r\nContent-Length: 0\r\n\r\n"
    elsewhere.behave = lambda handler: handler.wfile.write(head)
    answer = post(house, '{"model": "far"}', Origin=house.door)
    assert answer.headers.get("X-Accel-Buffering") == "no" and "Origin" not in elsewhere.posts[0].headers


def test_a_stream_is_resumed_where_it_began(house):
    for server in ("coder", "chat"):
        body = json.dumps({"model": server, "messages": QUESTION, "stream": True, "max_tokens": 4})
        assert post(house, body, **{"X-Conversation-Id": f"with/{server}"}).ok
    stream = f"{house.door}/v1/stream?conv_id=with%2Fcoder"
    lookup = post(house, '{"conversation_ids": ["older", "with/coder"]}', "/v1/streams/lookup")
    answers = [requests.get(stream, headers=BEARER), requests.delete(stream, headers=BEARER), lookup]
    assert [answer.headers.get(ANSWERED_BY) for answer in answers] == ["coder"] * 3


def test_a_websocket_passes(house):
    async def echo(request):
        link = web.WebSocketResponse()
        await link.prepare(request)
        async for message in link:
            await link.send_str(f"{message.data} {request.query['model']}")
        return link

    async def talk():
        listener = await asyncio.get_running_loop().create_server(web.Server(answer), "127.0.0.1", house.speech_port)
        async with (
            aiohttp.ClientSession(headers=BEARER) as session,
            session.ws_connect(f"{house.door}/v1/realtime?model=speech") as link,
        ):
            await link.send_str("hello")
            heard = await link.receive_str()
        listener.close()
        return heard

    async def answer(request):
        return await echo(request) if request.path == "/v1/realtime" else web.json_response({})

    assert asyncio.run(talk()) == "hello voice"


def test_large_bodies_beyond_the_limit_are_refused_at_once_and_small_ones_still_pass(house, elsewhere):
    release = threading.Event()
    elsewhere.behave = lambda handler: release.wait(60) and handler.answer(200, {})
    body = b'{"model": "far", "x": "%s"}' % (b"A" * 7_000_000)
    with ThreadPoolExecutor(6) as pool:
        asked = [pool.submit(post, house, body) for _ in range(6)]
        eventually(lambda: sum(each.done() for each in asked) + len(elsewhere.posts) == 6)
        small = ask(house.door, "chat", KEY)
        release.set()
    assert sorted(each.result().status_code for each in asked) == [200] * 2 + [503] * 4 and small.ok
