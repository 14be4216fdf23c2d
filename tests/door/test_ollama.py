"""Ollama's API and the checks of the others, on the real door before a backend that says what it is told to."""

import base64
import json
import math
import socketserver
import threading
import time
from array import array
from contextlib import suppress
from pathlib import Path

import ollama
import openai
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

from llamawright.agent.door import usage
from llamawright.agent.door.folder import LOADER_SOCKET
from llamawright.agent.door.table import Accepted, RemoteRoute, digest_of
from llamawright.agent.spec.door_spec import NameSpec
from llamawright.agent.spec.traits import Traits
from llamawright.door.json_text import Json, Quoted, encode
from tests.lab.bare_door import bare_door, server_at
from tests.lab.controller import eventually
from tests.lab.door import Elsewhere

pytestmark = pytest.mark.xdist_group("door-ollama")

CONTEXT = 400
HELLO = [{"role": "user", "content": "Hello"}]
TOOLS = [{"type": "function", "function": {"name": "light"}}]
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(30)).decode()
MARIO = NameSpec(system="Be Mario", parameters={"temperature": 1.5, "stop": ["Luigi"], "max_tokens": 50})
KEYS = {"mum": {"is_an_owners": True}, "kid": {}, "cron": {}, "pupil": {"models": ("mario",)}}


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


COUNTS = {"usage": {"prompt_tokens": 7, "completion_tokens": 2}, "timings": {"prompt_ms": 5, "predicted_ms": 20}}
USUAL = [chunk(role="assistant"), chunk(content="Hi"), chunk(content=" é"), chunk("stop"), {"choices": [], **COUNTS}]


class Engine:
    """A token is a word. It refuses what is too long as llama.cpp does, unless it `cuts`."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.sent, self.counted, self.events, self.error, self.can_count, self.cuts = [], 0, USUAL, None, True, False

    def __call__(self, handler):
        request = json.loads(handler.body)
        if whole := self._answer(handler.path, request):
            handler.answer(*whole)
            return
        handler.send_response(200)
        handler.end_headers()
        text = "".join(f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in self.events).encode()
        with suppress(ConnectionError):
            for start in range(0, len(text), 37):  # so that events and characters arrive in parts
                handler.wfile.write(text[start : start + 37])

    def _answer(self, path, request):
        """None for a stream."""
        if path in ("/apply-template", "/tokenize"):
            self.counted += 1
            content = request.get("content", "")
            words = " ".join(map(str, content)) if isinstance(content, list) else content
            tokens = [101, *map(len, words.split()), 102]
            counted = {"tokens": tokens} if path == "/tokenize" else {"prompt": self._prompt(request)}
            return (200, counted) if self.can_count else (404, {})
        self.sent.append(request | {"path": path})
        if self.error:
            return self.error
        if path == "/v1/embeddings":
            return self._embed(request)
        if not self.cuts and (tokens := len(self._prompt(request).split()) + 2) >= CONTEXT:
            return 400, {"error": {"type": "exceed_context_size_error", "n_prompt_tokens": tokens, "n_ctx": CONTEXT}}
        whole = {"choices": [{"message": {"content": "Hi é"}, "finish_reason": "stop"}], **COUNTS}
        return None if request.get("stream") else (200, whole)

    def _prompt(self, request):
        return request.get("prompt") or " ".join(
            str(each.get("content", each)) for each in [*request.get("messages", ()), *request.get("tools", ())]
        )

    def _embed(self, request):
        texts = request["input"] if isinstance(request["input"], list) else [request["input"]]
        sizes = [len(text.split()) + 2 if isinstance(text, str) else len(text) for text in texts]
        if max(sizes) > CONTEXT:
            message = f"input ({max(sizes)} tokens) is too large to process. (current batch size: {CONTEXT})"
            return 500, {"error": {"message": message}}
        vectors = [[3.0, 4.0, float(size)] for size in sizes]
        if request.get("encoding_format") == "base64":
            vectors = [base64.b64encode(array("f", each).tobytes()).decode() for each in vectors]
        data = [{"embedding": vector, "index": number} for number, vector in enumerate(vectors)]
        return 200, {"usage": {"prompt_tokens": sum(sizes)}, "data": data}


class Loader(socketserver.StreamRequestHandler):
    def handle(self):
        line = self.rfile.readline().decode().strip()
        self.server.heard.append(line)
        self.wfile.write(b'""' if line.startswith("unload") else b"{}")


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    folder = tmp_path_factory.mktemp("o")
    plain = Traits("Tiny", 5, 135_000_000, "Q8_0", "llama", 3, CONTEXT, 8192, abilities=("completion",))
    able = Traits(context=CONTEXT, abilities=("completion", "tools", "vision", "thinking", "insert"))
    with Elsewhere() as backend, socketserver.UnixStreamServer(str(folder / LOADER_SOCKET), Loader) as loader:
        backend.behave, loader.heard = Engine(), []
        backend.wake()
        threading.Thread(target=loader.serve_forever, args=(0.02,), daemon=True).start()
        servers = (
            server_at(backend.port, "plain", plain, {"mario": MARIO, "me/luigi:7b": NameSpec()}, sampling={"top_k": 5}),
            server_at(backend.port, "able", able, cuts_long_prompts=True),
            server_at(backend.port, "ik", plain, cuts_long_prompts=True),
            server_at(backend.port, "spare", plain),
            server_at(backend.port, "embed", Traits(width=3, context=CONTEXT, abilities=("embedding",))),
        )
        far = RemoteRoute("far", ("far",), f"http://127.0.0.1:{backend.port}", "/v1", "theirs", "", None, None, 5)
        keys = tuple(Accepted(digest_of(name), name=name, **more) for name, more in KEYS.items())
        with bare_door(folder, servers, (far,), keys) as door:
            door.engine, door.heard, door.folder = backend.behave, loader.heard, folder
            yield door
        loader.shutdown()


@pytest.fixture
def engine(house):
    house.engine.reset()
    return house.engine


@pytest.fixture(scope="module")
def client(house):
    return ollama.Client(house.url, headers={"Authorization": "Bearer kid"})


def post(house, path, key="kid", **request):
    return requests.post(house.url + path, json=request, headers={"x-api-key": key})


def turns(count, words=30):
    roles = ["user", "assistant"] * count
    return [{"role": role, "content": f"turn{number} " * words} for number, role in enumerate(roles[:-1])]


def test_a_stream_is_translated_and_counted(house, engine, client):
    began = time.time()
    *parts, last = client.chat("plain:latest", HELLO, stream=True)
    assert [(part.message.content, part.done, part.model) for part in parts] == [
        (text, False, "plain:latest") for text in ("Hi", " é")
    ]
    assert (last.done_reason, last.prompt_eval_count, last.eval_count, last.eval_duration) == ("stop", 7, 2, 20e6)
    assert engine.sent[0]["model"] == "plain"
    (counted,) = eventually(lambda: [each for each in usage.read(house.folder / "own", 1, 9).last if each.at > began])
    assert (counted.key, counted.model, counted.outcome, counted.answer_tokens) == ("kid", "plain", "answered", 2)


def test_a_value_comes_from_the_request_then_the_name_then_the_server_then_ollama(engine, client):
    client.chat("MARIO", HELLO, options={"num_predict": -1, "seed": 3})
    client.chat("mario", [{"role": "system", "content": "Mine"}, *HELLO], options={"temperature": 0, "stop": ["x"]})
    client.chat("far", HELLO, options={"num_predict": -1, "seed": -1})
    named, own, far = engine.sent
    wanted = {"max_tokens": -1, "seed": 3, "temperature": 1.5, "stop": ["Luigi"], "top_p": 0.9, "min_p": 0}
    assert named.items() >= wanted.items() and "top_k" not in named
    assert named["messages"] == [{"role": "system", "content": "Be Mario"}, *HELLO]
    assert (own["temperature"], own["stop"], own["max_tokens"], len(own["messages"])) == (0, ["x"], 50, 2)
    assert far == {"model": "theirs", "stream": False, "messages": HELLO, "path": "/v1/chat/completions"}


@pytest.mark.parametrize(
    ("path", "request_", "wanted"),
    [
        ("/v1/chat/completions", {"messages": HELLO, "temperature": None}, {"temperature": 1.5, "max_tokens": 50}),
        ("/v1/chat/completions", {"messages": HELLO, "max_completion_tokens": 3}, {"max_tokens": None}),
        ("/v1/messages", {"messages": HELLO}, {"system": "Be Mario", "stop_sequences": ["Luigi"]}),
        ("/v1/messages", {"messages": HELLO, "system": "Mine"}, {"system": "Mine"}),
        ("/v1/responses", {"input": "Hello"}, {"instructions": "Be Mario", "max_output_tokens": 50}),
        ("/completion", {"prompt": "Hello"}, {"n_predict": 50, "prompt": "Hello"}),
    ],
)
def test_a_name_works_on_the_other_apis(house, engine, path, request_, wanted):
    assert post(house, path, model="mario", **request_).ok
    assert {key: engine.sent[0].get(key) for key in wanted} == wanted
    if "chat" in path:
        assert engine.sent[0]["messages"][0] == {"role": "system", "content": "Be Mario"}


def test_a_key_for_one_name_gets_no_other_of_its_server(house, engine):
    pupil = ollama.Client(house.url, headers={"Authorization": "Bearer pupil"})
    assert (
        [each.model for each in pupil.list().models] == [each.model for each in pupil.ps().models] == ["mario:latest"]
    )
    for path in ("/api/chat", "/api/show", "/v1/chat/completions"):
        assert post(house, path, "pupil", model="plain", messages=HELLO).status_code == 403
    assert post(house, "/v1/chat/completions", "pupil", messages=HELLO).ok
    assert engine.sent[0]["messages"][0]["content"] == "Be Mario"


def test_tool_calls_arrive_whole_and_results_find_their_calls(engine, client):
    def piece(index, **function):
        return chunk(tool_calls=[{"index": index, "function": function}])

    calls = [piece(0, name="light", arguments='{"a'), piece(0, arguments='": "\\"é"}'), piece(1, name="fan")]
    engine.events = [chunk(reasoning_content="Hm"), *calls, chunk("tool_calls")]
    thought, called, last = client.chat("able", HELLO, tools=TOOLS, think="low", stream=True)
    assert thought.message.thinking == "Hm" and last.done_reason == "stop"
    made = [(call.function.name, call.function.arguments) for call in called.message.tool_calls]
    assert made == [("light", {"a": '"é'}), ("fan", {})]
    assert engine.sent[0]["chat_template_kwargs"] == {"enable_thinking": True, "reasoning_effort": "low"}
    assert engine.sent[0]["tools"][0]["function"]["parameters"]["type"] == "object"
    results = [{"role": "tool", "tool_name": "fan", "content": "off"}, {"role": "tool", "content": "on"}]
    client.chat("able", [*HELLO, called.message, *results], think=False)
    _, asked, fan, light = engine.sent[1]["messages"]
    assert [call["id"] for call in asked["tool_calls"]] == [light["tool_call_id"], fan["tool_call_id"]]
    assert json.loads(asked["tool_calls"][0]["function"]["arguments"]) == {"a": '"é'}
    assert engine.sent[1]["chat_template_kwargs"] == {"enable_thinking": False}


def test_generate_takes_images_a_format_its_context_a_raw_prompt_and_a_suffix(engine, client):
    first = client.generate("able", 'One "é"', system="Mine", images=[PNG], format="json")
    picture, text = engine.sent[0]["messages"][1]["content"]
    assert picture["image_url"]["url"] == f"data:image/png;base64,{PNG}" and text["text"] == 'One "é"'
    assert engine.sent[0]["response_format"]["json_schema"]["schema"] == {"type": "object"}
    client.generate("able", "Two", context=first.context)
    assert [each["content"] for each in engine.sent[1]["messages"]] == ["Mine", 'One "é"', "Hi é", "Two"]
    engine.events = [{"choices": [{"text": "raw", "finish_reason": "length"}]}]
    assert [each.response or each.done_reason for each in client.generate("mario", "A", raw=True, stream=True)] == [
        "raw",
        "length",
    ]
    assert (engine.sent[2]["path"], engine.sent[2]["prompt"]) == ("/v1/completions", "A")
    engine.events = [{"content": "B", "stop": False}, {"content": "", "stop": True}]
    assert next(client.generate("able", "A", suffix="C", stream=True)).response == "B"
    assert [engine.sent[3][key] for key in ("path", "input_prefix", "input_suffix")] == ["/infill", "A", "C"]


@pytest.mark.parametrize(
    ("events", "complaint"),
    [
        ([chunk(content="Hi")], "broke off"),
        ([chunk(content="Hi"), {"error": {"message": "Compute error."}}], "Compute error"),
        ([{"error": {"message": "Compute error."}}], "Compute error"),
        ([chunk("length", tool_calls=[{"function": {"name": "light", "arguments": '{"a'}}])], "not whole JSON"),
        ([[]], "not in OpenAI's form"),
    ],
)
def test_an_answer_that_fails_is_an_error(engine, client, events, complaint):
    engine.events = events
    with pytest.raises(ollama.ResponseError, match=complaint):
        list(client.chat("able", HELLO, stream=True))


def test_a_backends_error_keeps_its_status_and_words(house, engine):
    engine.error = (400, {"error": {"message": "Roles must alternate."}})
    ours, theirs = (post(house, path, model="able", messages=HELLO) for path in ("/api/chat", "/v1/chat/completions"))
    assert (ours.status_code, ours.json()) == (400, {"error": "Roles must alternate."})
    assert (theirs.status_code, theirs.json()) == engine.error


@pytest.mark.parametrize(
    ("path", "request_", "status", "complaint"),
    [
        ("chat", {"tools": TOOLS}, 400, '"plain" does not support tools'),
        ("chat", {"think": True}, 400, "does not support thinking"),
        ("chat", {"messages": [HELLO[0] | {"images": [PNG]}]}, 400, "does not support vision"),
        ("chat", {"messages": [HELLO[0] | {"images": ["/home/a.png"]}]}, 400, "base64"),
        ("chat", {"model": "embed"}, 400, "does not support chat"),
        ("chat", {"model": ""}, 400, "`model` must be given"),
        ("chat", {"model": "none"}, 404, "not found.*add-model"),
        ("chat", {"messages": [{"role": "user", "content": [1]}]}, 400, r"`messages\[0\].content` must be text"),
        ("chat", {"messages": "Hello"}, 400, "must be a list"),
        ("chat", {"options": {"temperature": "warm"}}, 400, "`options.temperature` must be a number"),
        ("chat", {"options": {"seed": 10**400}}, 400, "`options.seed`"),
        ("chat", {"keep_alive": "5"}, 400, "duration"),
        ("chat", {"format": "yaml"}, 400, "JSON Schema"),
        ("generate", {"template": "{{ .Prompt }}"}, 400, "with `raw`"),
        ("generate", {"suffix": "}"}, 400, "does not support insert"),
        ("generate", {"context": [1, 2, 3]}, 400, "one that this door gave"),
        ("embed", {"input": "a"}, 400, "does not support embeddings"),
        ("embed", {"model": "embed", "input": [1]}, 400, "must be text"),
        ("embed", {"model": "embed", "input": "a", "dimensions": 4}, 400, "only 3"),
        ("pull", {"model": "none"}, 404, "llamawright add-model"),
        ("delete", {}, 501, "llamawright remove-model"),
        ("create", {}, 501, "`names`"),
    ],
)
def test_what_cannot_be_done_is_refused_before_it_is_sent(house, engine, path, request_, status, complaint):
    answer = post(house, f"/api/{path}", **{"model": "plain", "messages": HELLO, "prompt": "Hello"} | request_)
    with pytest.raises(ollama.ResponseError, match=complaint):
        raise ollama.ResponseError(answer.text)
    assert (answer.status_code, list(answer.json()), engine.sent) == (status, ["error"], [])


def test_an_option_that_changes_no_answer_is_named(house, engine):
    answer = post(house, "/api/chat", model="plain", messages=HELLO, options={"num_gpu": 1, "a\r\nb": 2, "top_p": 1})
    assert answer.ok and answer.headers["X-Llamawright-Ignored"] == "num_gpu, a??b"


@pytest.mark.parametrize("model", ["mario", "ik", "far"])
def test_a_long_chat_loses_its_oldest_turns_and_leaves_room_for_the_answer(engine, client, model):
    engine.cuts = model == "ik"
    chat = turns(20)
    instructions = [] if model == "mario" else [{"role": "system", "content": "Be Mario"}]
    assert client.chat(model, instructions + chat, options={"num_predict": 50}).message.content == "Hi é"
    system, *kept = engine.sent[-1]["messages"]
    assert system["content"] == "Be Mario" and kept == chat[-11:]  # 13 would leave under 50 tokens
    assert len(engine.sent) == (2 if model == "far" else 1)


def test_a_long_question_keeps_its_end(engine, client):
    client.generate("mario", " ".join(f"é{number}" for number in range(2000)))
    system, question = (each["content"] for each in engine.sent[0]["messages"])
    assert system == "Be Mario" and question.endswith("é1999") and 300 < len(question.split()) <= CONTEXT - 50


def test_num_ctx_is_honoured_or_refused_where_it_would_matter(house, engine, client):
    client.chat("plain", turns(6), options={"num_ctx": 8192})
    client.chat("plain", turns(6), options={"num_ctx": 200})
    assert [len(each["messages"]) for each in engine.sent] == [11, 3]
    for model in ("plain", "far"):
        with pytest.raises(ollama.ResponseError, match=r"is 400 tokens.*`num_ctx` asks for 8192"):
            client.chat(model, turns(20), options={"num_ctx": 8192})
    assert "`truncate`" in post(house, "/api/chat", model="ik", messages=turns(20), truncate=False).json()["error"]
    with pytest.raises(ollama.ResponseError, match="leave no room"):
        client.generate("plain", "Hello", system="word " * 500)


@pytest.mark.parametrize("model", ["plain", "ik", "far"])
def test_the_other_apis_say_that_a_chat_is_too_long_with_the_limit(house, engine, model):
    engine.cuts = model == "ik"
    with pytest.raises(openai.BadRequestError, match=r"maximum context length is 400 tokens.*has 1172") as refusal:
        openai.OpenAI(base_url=f"{house.url}/v1", api_key="kid").chat.completions.create(
            model=model, messages=turns(20)
        )
    assert refusal.value.code == "context_length_exceeded"
    if model != "ik":
        said = post(house, "/v1/messages", model=model, messages=turns(20)).json()["error"]["message"]
        assert said.startswith("prompt is too long: 1172 tokens > 400 maximum")


def _with_a_text(text):
    """Each place where a request can have a long text, by its path."""
    call = {"type": "function_call", "call_id": "1", "name": "light", "arguments": "{}"}
    thought = {"type": "reasoning", "summary": [], "content": [{"text": text}]}
    tokens = [1] * len(text.split())
    return {
        "/v1/responses": [
            {"input": text},
            {"input": "Hello", "instructions": text},
            {"input": [{"role": "user", "content": [{"type": "input_text", "text": text}]}]},
            {"input": [call | {"arguments": text}]},
            {"input": [thought, call]},
            {"input": [call, {"type": "function_call_output", "call_id": "1", "output": text}]},
            {"input": "Hello", "tools": [{"type": "function", "name": "light", "description": text}]},
        ],
        "/v1/completions": [{"prompt": each} for each in (["Hi", text], tokens, [tokens], ["Hi", *tokens])],
        "/completion": [{"prompt": {"prompt_string": text}}],
        "/infill": [{"prompt": "", "input_prefix": "Hi", "input_suffix": text}],
        "/api/generate": [{"prompt": "Hi", "suffix": text, "stream": False}],
    }


@pytest.mark.parametrize("words", [CONTEXT - 50, CONTEXT, 20 * CONTEXT])
def test_no_prompt_reaches_an_engine_that_would_cut_it(house, engine, words):
    engine.cuts, fits = True, words < CONTEXT
    for path, requests_ in _with_a_text("word " * words).items():
        for request in requests_:
            engine.sent.clear()
            answer = post(house, path, model="able", **request)
            assert (bool(engine.sent), "maximum context length is 400" in answer.text) == (fits, not fits), request
    assert post(house, "/v1/completions", model="able", prompt=["word " * (CONTEXT - 50)] * 9).ok


def test_the_other_apis_refuse_tools_that_the_model_has_not(house, engine):
    for path in ("/v1/chat/completions", "/v1/messages", "/v1/responses"):
        assert "does not support tools" in post(house, path, model="plain", messages=HELLO, tools=TOOLS).text
    assert engine.sent == []
    for more in ({"tools": []}, {"tools": TOOLS, "tool_choice": "none"}, {"tools": TOOLS, "model": "able"}):
        assert post(house, "/v1/chat/completions", **{"model": "plain", "messages": HELLO} | more).ok


@pytest.mark.parametrize("form", ["float", "base64"])
@pytest.mark.parametrize("model", ["embed", "far"])
def test_dimensions_is_honoured_or_refused(house, engine, model, form):
    embed = openai.OpenAI(base_url=f"{house.url}/v1", api_key="kid").embeddings.create
    answer = embed(
        model=model, input=["a", "b c"], dimensions=2, **{"encoding_format": form} if form == "float" else {}
    )
    assert [each.embedding for each in answer.data] == [pytest.approx([0.6, 0.8])] * 2
    with pytest.raises(openai.BadRequestError, match="only 3"):
        embed(model=model, input="a", dimensions=4)
    with pytest.raises(openai.BadRequestError, match="maximum context length is 400"):
        embed(model=model, input="a " * 700)


def test_a_batch_is_one_request_and_only_long_texts_are_cut(house, engine, client):
    answer = client.embed("embed", ["a " * (number % 300) for number in range(1, 1001)])
    assert [each[2] for each in answer.embeddings] == [number % 300 + 2 for number in range(1, 1001)]
    assert (len(engine.sent), engine.counted) == (1, 0) and answer.prompt_eval_count > 1000
    for model in ("embed", "far"):
        vectors = client.embed(model, ["a " * 700, "fits " * 300], dimensions=2).embeddings
        assert engine.sent[-1]["input"] == [[101, *[1] * 398, 102], "fits " * 300]
        assert math.dist(vectors[0], [0.6, 0.8]) < 1e-6
    assert client.embeddings("embed", "a b").embedding == [3, 4, 4]
    with pytest.raises(ollama.ResponseError, match="exceeds the context length"):
        client.embed("embed", "a " * 700, truncate=False)
    engine.can_count = False
    with pytest.raises(ollama.ResponseError, match="maximum context length is 400"):
        client.embed("far", "a " * 700)


@pytest.mark.parametrize("data", [[{"embedding": [None], "index": 0}], [{"index": 1, "embedding": [1]}], []])
def test_embeddings_that_are_broken_misplaced_or_missing_are_an_error(house, engine, data):
    engine.error = (200, {"data": data})
    assert post(house, "/api/embed", model="embed", input="a").status_code == 502


def test_the_catalogue_names_each_model_as_ollama_would(house, client):
    listed = {each.model: each for each in client.list().models}
    assert list(listed)[:3] == ["plain:latest", "mario:latest", "me/luigi:7b"] and "far:latest" in listed
    assert (listed["mario:latest"].details.parameter_size, listed["mario:latest"].size) == ("135M", 5)
    shown = post(house, "/api/show", name="mario").json()
    assert shown["system"] == "Be Mario" and shown["model_info"]["llama.context_length"] == CONTEXT
    assert ["num_predict", "50"] in map(str.split, shown["parameters"].splitlines())
    assert client.pull("plain:latest").status == "success" and client.show("far").capabilities
    assert requests.get(house.url).text == "Ollama is running" and requests.head(house.url).ok
    assert requests.get(f"{house.url}/api/tags").json()["error"].startswith("The API key")
    described = requests.get(f"{house.url}/v1/models/able", headers={"x-api-key": "kid"}).json()
    assert described["context_length"] == CONTEXT and "tools" in described["capabilities"]


def test_a_client_unloads_only_what_no_other_wants(house, engine):
    def unloads():
        return house.heard.count("unload spare")

    assert post(house, "/api/generate", "cron", model="spare").json()["done_reason"] == "load"
    assert post(house, "/api/chat", "cron", model="spare", keep_alive="0s").json()["done_reason"] == "unload"
    assert (unloads(), engine.sent) == (1, [])
    assert post(house, "/api/generate", "cron", model="spare", prompt="Hello", keep_alive=0).ok
    eventually(lambda: unloads() == 2)
    assert post(house, "/api/chat", "kid", model="spare", messages=HELLO, keep_alive="-1s").ok
    for key in ("cron", "mum"):
        assert post(house, "/api/generate", key, model="spare", prompt="Hello", keep_alive=0).ok
    assert post(house, "/api/generate", "cron", model="spare", keep_alive=0).status_code == 409
    assert post(house, "/api/generate", "mum", model="spare", keep_alive=0).ok and unloads() == 3


def test_large_bodies_stay_within_the_doors_memory(house, engine):
    def peak():
        return int(Path(f"/proc/{house.pid}/status").read_text().split("VmHWM:")[1].split()[0]) >> 10

    def send(path, **request):
        data = json.dumps(request, ensure_ascii=False).encode()
        return requests.post(f"{house.url}/api/{path}", data=data, headers={"x-api-key": "kid"})

    before = peak()
    assert send("generate", model="able", prompt="word " * (2 << 20) + "🦙").ok  # decoded, 40 MiB
    assert send("embed", model="embed", input=[""] * (2 << 20)).status_code == 413
    assert peak() - before < 30


@given(st.text(st.sampled_from('a "\\\né日🦙u')), st.integers(0, 60), st.booleans())
def test_a_text_is_cut_only_between_characters(text, size, escaped):
    data = b" " + json.dumps(text, ensure_ascii=escaped).encode()
    value = Json(data, 1, len(data))
    assert text.startswith(value.head(size).decoded()) and text.endswith(value.tail(size).decoded())
    assert min(value.size - 2, size - 12) <= value.head(size).size - 2 <= size
    assert json.loads(json.loads(encode(Quoted(value)))) == text
