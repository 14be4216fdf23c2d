"""Requests, good and bad, that the real engines quote in their logs."""

import json

import requests

PRIVATE = "zebra"
TEXT = f"My {PRIVATE} is ill.\nThe {PRIVATE} vet comes at noon.\n\n" * 3


def chat(text=TEXT, **fields):
    messages = [{"role": "system", "content": "You answer in one short sentence."}, {"role": "user", "content": text}]
    return json.dumps({"model": "chat", "messages": messages, "max_tokens": 8} | fields)


def say_private_things(url, key=""):
    call = {"id": "1", "type": "function", "function": {"name": "note", "arguments": f'{{"text": "{PRIVATE}'}}
    bodies = [
        chat(),
        chat(f"Good morning. {TEXT}"),
        chat(grammar=f'root ::= "{PRIVATE}" (\n"{PRIVATE}"'),
        chat(grammar=f'root ::= "{PRIVATE}" [0-9]+'),
        chat(json_schema={"type": PRIVATE}),
        chat(json_schema={"type": "string", "pattern": f"^(?={PRIVATE})a$"}),
        chat(logit_bias=[[PRIVATE, PRIVATE]], samplers=7, temperature=PRIVATE),
        chat(dry_sequence_breakers=[]),
        chat(messages=[{"content": TEXT}]),
        chat(messages=[{"role": "user", "content": [{"text": TEXT}]}]),
        chat(messages=[{"role": "assistant", "tool_calls": [call]}, {"role": "user", "content": TEXT}]),
        chat(messages=[{"role": "assistant", "tool_calls": [{"text": TEXT}]}, {"role": "user", "content": TEXT}]),
        chat(TEXT * 300),
        chat().replace("noon", "\\x"),
    ]
    for body in bodies:
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        requests.post(f"{url}/v1/chat/completions?note={PRIVATE}", data=body, headers=headers, timeout=120)
