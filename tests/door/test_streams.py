"""Which backend has an answer that a client wants to resume."""

import pytest
from aiohttp.test_utils import make_mocked_request

from llamawright.door import streams
from llamawright.door.bodies import Body
from llamawright.door.refusals import Refusal


def begun(*conversations):
    known = streams.Streams()
    for each in conversations:
        known.note(make_mocked_request("POST", "/", {streams.HEADER: each}), "mum", f"has {each}")
    return known


def test_only_the_key_that_asked_can_resume_it():
    known, request = begun("1"), make_mocked_request("GET", "/v1/stream?conv_id=1")
    assert known.backend_for(request, Body(), "mum") == "has 1"
    with pytest.raises(Refusal, match="route_forbidden"):
        known.backend_for(request, Body(), "kids")


@pytest.mark.parametrize(
    ("ids", "backend"), [('["1", 7, "3"]', "has 3"), ('["1"]', None), ('"3"', None), ('{"3": 1}', None), ("null", None)]
)
def test_the_oldest_are_forgotten_and_a_misshapen_lookup_is_left_to_the_server(monkeypatch, ids, backend):
    monkeypatch.setattr(streams, "MOST_KEPT", 3)
    body = Body.parse(bytearray(f'{{"conversation_ids": {ids}}}'.encode()), "")
    assert begun("1", "2", "3", "4").backend_for(make_mocked_request("POST", "/"), body, "mum") == backend
