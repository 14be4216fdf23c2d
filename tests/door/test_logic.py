"""What the door decides, in this process: routing, keys, bodies, the queue and the counts."""

import json
import time
import tracemalloc
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llamawright.agent.door import usage
from llamawright.agent.door.table import Accepted, Local, Routes, digest_of
from llamawright.agent.door.usage import Request
from llamawright.agent.spec.door_spec import DoorSpec, MessageSpec, NameSpec
from llamawright.door import keys, presets, routing
from llamawright.door.bodies import Body, Budget, Outgoing
from llamawright.door.queue import Queue, Ticket
from llamawright.door.refusals import Refusal
from llamawright.door.routing import Need
from llamawright.door.usage import Meter


def server(name, *aliases, kind="chat"):
    return Local(name, (name, *aliases), kind, "", None, (), "", False, False, None, "", slots=1)


TABLE = Routes(
    "box",
    DoorSpec(),
    (),
    (server("chat", "both"), server("Coder", "both", "scribe:latest"), server("e", kind="embedding")),
    (),
)


def refusal_of(work, *arguments):
    with pytest.raises(Refusal) as refusal:
        work(*arguments)
    return refusal.value.code


@pytest.mark.parametrize(
    ("asked", "path", "names"),
    [
        ("coder", "/completion", ["Coder"]),
        ("scribe", "/completion", ["Coder"]),
        ("chat:latest", "/completion", ["chat"]),
        ("both", "/completion", ["chat", "Coder"]),
        ("", "/v1/embeddings", ["e"]),
        ("", "/completion", ["chat"]),
    ],
)
def test_a_name_leads_to_its_backends(asked, path, names):
    assert [route.name for route in routing.backends_for(TABLE, keys.ANYONE, asked, "POST", path)] == names


def test_a_key_reaches_only_its_models_and_hears_of_no_others():
    key = Accepted("", name="kid", models=("Coder",))
    assert [route.name for route in routing.backends_for(TABLE, key, "", "POST", "/completion")] == ["Coder"]
    assert [route.name for route in routing.backends_for(TABLE, key, "both", "POST", "/completion")] == ["Coder"]
    assert refusal_of(routing.backends_for, TABLE, key, "chat", "POST", "/completion") == "model_forbidden"
    with pytest.raises(Refusal) as unknown:
        routing.backends_for(TABLE, key, "none", "POST", "/completion")
    assert "chat" not in unknown.value.message


@pytest.mark.parametrize("path", ["/props", "/lora-adapters", "/slots/0", "/v1/../slots//0", "//props/"])
def test_no_client_changes_what_the_others_are_told(path):
    plain = routing.plain_path(path)
    assert refusal_of(routing.backends_for, TABLE, keys.ANYONE, "chat", "POST", plain) == "route_forbidden"


@pytest.mark.parametrize(
    ("method", "path", "need"),
    [
        ("POST", "/v1/chat/completions", Need.SLOT),
        ("POST", "/v1/audio/transcriptions", Need.SLOT),
        ("POST", "/v1/messages/count_tokens", Need.LOADED),
        ("POST", "/tokenize", Need.LOADED),
        ("POST", "/models/unload", Need.RUNNING),
        ("GET", "/props", Need.RUNNING),
        ("GET", "/slots", Need.GLANCE),
    ],
)
def test_only_work_loads_a_model(method, path, need):
    assert routing.need_of(method, path) is need


def test_a_key_lapses_and_a_password_opens_only_the_pages():
    old = Accepted(digest_of("old"), until=10)
    assert keys.key_of({"Authorization": "bearer old"}, [old], now=9) is old
    assert keys.key_of({"Authorization": "Bearer old"}, [old], now=10) is None
    basic = {"Authorization": "Basic bWU6b2xk"}
    assert [keys.key_of(basic, [old], 0, is_a_page) for is_a_page in (True, False)] == [old, None]
    assert keys.key_of({"Authorization": "Basic \udcff", "X-Api-Key": "\udcff"}, [old], 0, True) is None


@pytest.mark.parametrize(
    ("origin", "is_let_in"),
    [
        *[(each, True) for each in ("http://localhost:3000", "http://[::1]", "https://ui.test", "http://box.lan:8000")],
        *[(each, False) for each in ("null", "http://localhost.page.test", "http://ui.test", "http://[", "app://x")],
        *[("tauri://x", True), ("https://a.lan", True), ("https://a.lan.test", False), ("https://ui.test.x", False)],
    ],
)
def test_origins(origin, is_let_in):
    asked = (
        {"Origin": origin, "Host": "box.lan:8000"},
        DoorSpec(origins=("https://UI.test", "tauri://*", "https://*.lan")),
    )
    if is_let_in:
        assert keys.require_a_known_origin(*asked) is None
    else:
        assert refusal_of(keys.require_a_known_origin, *asked) == "origin_forbidden"


VALUES = st.recursive(
    st.none() | st.integers() | st.text() | st.just('"model": "x"'),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["model", "a", "é"]), inner),
    max_leaves=8,
)


@given(st.dictionaries(st.sampled_from(["a", "messages", "logit_bias"]), VALUES), st.text(), st.booleans())
def test_only_the_model_and_the_bias_change_in_a_body(others, model, escaped):
    request = {**others, "model": model, "last": {"model": "inner"}}
    body = Body.parse(bytearray(json.dumps(request, ensure_ascii=escaped, indent=1).encode()), "")
    assert body.model == model
    assert b"".join(Outgoing("", body).pieces()) == body.data
    changed = json.loads(b"".join(Outgoing("", body, "né", {"logit_bias": []}).pieces()))
    bias = request.get("logit_bias")
    assert changed == {**request, "logit_bias": [] if bias is None else bias, "model": "né"}


@pytest.mark.parametrize(("own", "system"), [([], "ours"), (["system"], "own")])
def test_a_names_examples_come_after_the_system_prompt(own, system):
    examples = (MessageSpec(role="user", content="a"), MessageSpec(role="assistant", content="b"))
    messages = [{"role": role, "content": "own"} for role in (*own, "user")]
    outgoing = Outgoing("/v1/chat/completions", Body.parse(bytearray(json.dumps({"messages": messages}).encode()), ""))
    presets.apply(NameSpec(system="ours", messages=examples), outgoing)
    said = [message["content"] for message in json.loads(b"".join(outgoing.pieces()))["messages"]]
    assert said == [system, "a", "b", "own"]


@given(st.binary(max_size=60), st.sampled_from(["", "multipart/form-data; boundary=x", "multipart/"]))
def test_any_bytes_pass_as_they_are(noise, content_type):
    for start in (b"", b'{"model":', b"--x\r\n"):
        assert b"".join(Outgoing("", Body.parse(bytearray(start + noise), content_type)).pieces()) == start + noise


@pytest.mark.parametrize("content", ["x" * 999_999 + "😀", "é\n" * 200_000, [1234] * 200_000, [[]] * 20_000], ids=len)
def test_reading_a_body_takes_little_memory_whatever_is_in_it(content):
    data = bytearray(json.dumps({"messages": [{"content": content, "role": "user"}], "model": "chat"}).encode())
    tracemalloc.start()
    try:
        body = Body.parse(data, "")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert body.model == "chat" and body.conversation and peak < len(data)


def test_json_that_is_too_deep_is_refused():
    assert refusal_of(Body.parse, bytearray(b'{"a":' + b"[" * 100_000), "") == "bad_request"


def test_no_client_takes_all_the_room_for_bodies():
    budget = Budget()
    budget.take("one", 2, total=4, largest=1)
    assert refusal_of(budget.take, "one", 1, 4, 1) == "too_many_bytes"
    budget.take("two", 2, total=4, largest=1)
    assert refusal_of(budget.take, "three", 1, 4, 1) == "too_many_bytes"
    budget.give_back("one", 2)
    budget.take("three", 1, total=4, largest=1)


def queue_of(*tickets):
    queue = Queue(overdue_after=100)
    for ticket in tickets:
        queue.join(ticket)
    return queue


def ticket(client, priority="normal", since=0, backends=("a",), **more):
    return Ticket(client, priority, since, backends, **more)


def served_in_turn(queue, now=0):
    order = []
    while admitted := queue.admit({"a": 1}, now):
        order += admitted
        queue.leave(admitted[0])
    return order


def test_a_high_request_waits_only_for_those_that_are_running():
    queue = queue_of(*(ticket("cron", "low") for _ in range(12)))
    running = queue.admit({"a": 2}, 0)
    queue.join(urgent := ticket("voice", "high", since=1))
    assert len(running) == 2 and queue.admit({"a": 2}, 1) == []
    queue.leave(running[0])
    assert queue.admit({"a": 2}, 2) == [urgent]


def test_equals_take_turns_and_nobody_waits_for_ever():
    order = served_in_turn(queue_of(*(ticket("flood", since=at) for at in range(5)), ticket("other", since=9)))
    assert [each.client for each in order[:3]] == ["flood", "other", "flood"]
    late = ticket("cron", "low")
    assert served_in_turn(queue_of(late, ticket("voice", "high", since=50)), now=100)[0] is late


def test_an_old_backlog_gets_one_turn_before_a_high_priority_and_no_more():
    backlog = [ticket("cron", "low", since=at) for at in range(4)]
    order = served_in_turn(queue_of(*backlog, ticket("voice", "high", since=199)), now=200)
    assert [each.client for each in order[:3]] == ["cron", "voice", "cron"]


def test_a_full_queue_turns_away_whoever_has_the_most():
    flood = [ticket("flood", since=at) for at in range(3)]
    queue = queue_of(*flood, ticket("other", since=3))
    assert (queue.overflow(4), queue.overflow(3)) == (None, flood[-1])


def test_a_request_goes_to_the_least_busy_and_a_conversation_stays_unless_its_backend_is_dead():
    both, ready = ("a", "b"), {"a": 2, "b": 2}
    first, second = (ticket("me", backends=both, conversation=name) for name in "xy")
    queue = queue_of(first, second)
    queue.admit(ready, 0)
    assert (first.backend, second.backend) == both
    queue.leave(second)
    queue.join(later := replace(first, is_a_later_turn=True, backend=None))
    assert queue.admit(ready, 0) == [later] and later.backend == "a"
    queue.join(last := replace(later, backend=None))
    assert queue.admit(ready, 0) == []
    assert queue.admit({"b": 2}, 0) == [last]


def test_a_loaded_models_earlier_requests_come_before_a_swap_unless_the_newcomer_is_more_urgent():
    queue = queue_of(ticket("one", since=1), newcomer := ticket("two", since=2, backends=("b",)))
    assert queue.comes_first("a", "b", 3) and not queue.comes_first("b", "a", 3)
    newcomer.priority = "high"
    assert not queue.comes_first("a", "b", 3)


@pytest.mark.parametrize(
    "answer",
    [
        '{"usage": {"prompt_tokens": 30, "completion_tokens": 7, "prompt_tokens_details": {"cached_tokens": 20}}}',
        '{"text": "\\"prompt_tokens\\": 9", "timings": {"cache_n": 20, "prompt_n": 10, "predicted_n": 7}}',
        '{"usage": {"input_tokens": 30, "output_tokens": 7, "input_tokens_details": {"cached_tokens": 20}}}',
        '{"input_tokens": 10, "cache_read_input_tokens": 20, "output_tokens": 0}'
        + " " * 99999
        + '{"output_tokens": 7}',
        '{"tokens_evaluated": 30, "tokens_predicted": 7, "timings": {"prompt_n": 10}}',
    ],
    ids=["chat", "a stream with no usage", "responses", "messages", "completion"],
)
def test_each_apis_counts_are_read(answer):
    meter, request = Meter(), Request(0, outcome="answered")
    for start in range(0, len(answer), 1000 if len(answer) > 999 else 7):
        meter.see(answer[start : start + (1000 if len(answer) > 999 else 7)].encode())
    meter.fill_in(request, None)
    assert (request.prompt_tokens, request.cached_tokens, request.answer_tokens) == (30, 20, 7)


@pytest.mark.parametrize(
    "last", [b"data: [DONE]", b'event: message_stop\ndata: {"type":"message_stop"}', b'data: {"stop":true}']
)
def test_a_stream_is_whole_at_its_last_event_and_not_at_a_quotation_of_one(last):
    meter = Meter()
    meter.see(b"data: " + json.dumps({"content": last.decode(), "stop": False}).encode() + b"\n\n")
    assert not meter.saw_the_end
    meter.see(last + b"\n\n")
    assert meter.saw_the_end


def test_a_slow_request_says_why():
    request = Request(0, queued=2, loading=3, first_token=4, seconds=12, prompt_tokens=900, cached_tokens=10)
    request.explain(speed=5, usual_speed=20)
    assert request.slow == ["queued", "loading", "cache miss", "busy machine"]
    long = Request(0, first_token=0.7, seconds=2, prompt_tokens=2300, cached_tokens=2000)
    long.explain(speed=50, usual_speed=90)
    assert long.slow == ["long context"]
    quick = Request(0, first_token=4, seconds=5, prompt_tokens=900, cached_tokens=800)
    quick.explain(speed=19, usual_speed=20)
    assert quick.slow == []


def test_the_totals_are_whole_while_the_disk_holds_little(tmp_path, monkeypatch):
    monkeypatch.setattr(usage, "LARGEST_FILE", 2000)
    now = time.time()
    usage.append(tmp_path, Request(now - 500 * 86400, "ancient"))
    for number in range(300):
        usage.append(
            tmp_path,
            Request(now - 40 * 86400 * (number < 100) + number / 1000, "me", "chat", "answered", prompt_tokens=2),
        )
    with (tmp_path / usage.RECENT).open("ab") as file:
        file.write(b'\n{"at": 1')  # as a power cut leaves it
    usage.append(tmp_path, Request(now, "you", "chat"))
    month, ever = usage.read(tmp_path, 30, last=2), usage.read(tmp_path, 9999, last=0)
    assert (month.keys["me"].requests, ever.keys["me"].prompt_tokens, month.models["chat"].failed) == (200, 600, 1)
    assert [each.key for each in month.last] == ["me", "you"] and "ancient" not in ever.keys and ever.last == []
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) < 6000
