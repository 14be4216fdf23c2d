import json

import pytest

from llamawright.agent.errors import BadInput
from llamawright.agent.measure.profiles import PROFILES
from llamawright.config.workload import load_work, work_to_tune_with

HELLO = [{"role": "user", "content": "Grüß\u2028dich"}]
LINES = [
    {"messages": HELLO, "max_completion_tokens": 7, "ignore_eos": True, "model": "x", "expect": "hallo"},
    {"body": {"messages": HELLO, "top_k": 1}},
    {"prompt": HELLO[0]["content"], "n_predict": -1},
    HELLO[0]["content"],
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_requests_as_people_keep_them(tmp_path, encoding):
    text = " \r\n\r\n".join(json.dumps(line, ensure_ascii=False) for line in LINES)
    (tmp_path / "mine.jsonl").write_bytes(text.encode(encoding))
    first, *backoff = load_work(str(tmp_path / "mine.jsonl")).questions
    assert (first.body, first.is_answered_by("Hallo!")) == ({"messages": HELLO, "max_tokens": 7}, True)
    assert [(each.body["messages"], each.line) for each in backoff] == [(HELLO, 3), (HELLO, 5), (HELLO, 7)]


def test_requests_for_responses_become_chat_requests(tmp_path):
    call = {"name": "add", "arguments": "{}"}
    plain = {"instructions": "Be brief.", "input": "Hi", "max_output_tokens": 7, "model": "x"}
    with_tools = {
        "input": [
            {"role": "developer", "content": [{"type": "input_text", "text": "Add."}]},
            {"type": "function_call", "call_id": "c", **call},
            {"type": "function_call_output", "call_id": "c", "output": "5"},
        ],
        "tools": [{"type": "function", "name": "add"}, {"type": "web_search"}],
        "text": {"format": {"type": "json_schema", "schema": {}}},
    }
    lines = [{"url": "/v1/responses", "body": plain, "expect": "hello"}, with_tools]
    (tmp_path / "mine.jsonl").write_text("\n".join(map(json.dumps, lines)))
    first, second = load_work(str(tmp_path / "mine.jsonl")).questions
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    assert (first.body, first.expect) == ({"messages": messages, "max_tokens": 7}, "hello")
    assert second.body["messages"] == [
        {"role": "system", "content": [{"type": "text", "text": "Add."}]},
        {"role": "assistant", "content": "", "tool_calls": [{"id": "c", "type": "function", "function": call}]},
        {"role": "tool", "tool_call_id": "c", "content": "5"},
    ]
    assert second.body["tools"] == [{"type": "function", "function": {"name": "add"}}]
    assert second.body["response_format"] == {"type": "json_schema", "json_schema": {"schema": {}}}


def test_the_collected_batch_for_responses(shared):
    questions = work_to_tune_with(str(shared / "data/routers/100-workload-responses.jsonl")).questions
    assert [(len(each.body["messages"]), each.body["max_tokens"]) for each in questions] == [(2, 40)] * 8


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"prompt": "private"', "not JSON"),
        (b"[" * 100_000, "not JSON"),
        (b'{"text": "private"}', "no list of `messages`"),
        (b'{"messages": ["private"]}', "no `role`"),
        (b'{"prompt": "private", "max_tokens": "9"}', "whole number"),
        (b'{"prompt": "private", "expect": "("}', "regular expression"),
        (b'{"url": "/v1/embeddings", "body": {"input": "private"}}', "no list of `messages`"),
        (b'{"url": "/v1/responses", "body": {"input": ["private"]}}', "no message"),
        (b'{"url": "/v1/responses", "body": {"input": "private", "previous_response_id": "r"}}', "not in the file"),
        (b'{"input": [{"role": "user", "content": [{"type": "input_file"}]}]}', "other than text"),
        (b'"caf\xe9"', "not text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_and_not_quoted(tmp_path, line, cause):
    (tmp_path / "mine.jsonl").write_bytes(b'"fine"\n' + line)
    with pytest.raises(BadInput, match=rf"mine\.jsonl:2: .*{cause}") as raised:
        load_work(str(tmp_path / "mine.jsonl"))
    assert "private" not in str(raised.value)


@pytest.mark.parametrize("name", PROFILES)
def test_a_profile_never_repeats_a_request_and_is_the_same_each_time(name):
    work = load_work(name.upper())
    assert len({json.dumps(each.body) for each in work.questions}) == len(work.questions) > 50
    assert work == load_work(name)


def test_a_parsed_message_is_right_only_with_every_field():
    question = load_work("parsing").questions[0]
    fields = dict(pair.split('":\\s*"?') for pair in question.expect[6:-3].split('\\b)(?=.*"'))
    assert all(value in question.body["messages"][-1]["content"] for value in fields.values())
    assert question.is_answered_by(json.dumps(fields, indent=1))
    assert not question.is_answered_by(json.dumps(fields | {"quantity": fields["quantity"] + "0"}))
