"""Where llama.cpp keeps each answer that a client may resume, look up or stop, by its id."""

from contextlib import suppress
from itertools import islice

from aiohttp import web

from llamawright.door.bodies import Body
from llamawright.door.refusals import Refusal

PATHS = ("/v1/stream", "/v1/streams/lookup")
HEADER = "X-Conversation-Id"
MOST_KEPT = 1024  # the engine forgets each five minutes after its end
LONGEST_ID = 512


class Streams:
    def __init__(self) -> None:
        self._known: dict[str, tuple[str, str]] = {}  # the key and the backend, oldest first

    def note(self, request: web.BaseRequest, key: str, backend: str) -> None:
        if conversation := request.headers.get(HEADER, "")[:LONGEST_ID]:
            self._known.pop(conversation, None)
            self._known[conversation] = (key, backend)
            if len(self._known) > MOST_KEPT:
                del self._known[next(iter(self._known))]

    def backend_for(self, request: web.BaseRequest, body: Body, key: str) -> str | None:
        """Return the one that has the first of the request's answers that is known."""
        named = [*request.query.getall("conv_id", []), *_ids_in(body)]
        known = list(filter(None, (self._known.get(each[:LONGEST_ID]) for each in named)))
        if any(owner != key for owner, _ in known):
            raise Refusal("route_forbidden", "That answer was asked for with another key.")
        return known[0][1] if known else None


def _ids_in(body: Body) -> list[str]:
    with suppress(KeyError, ValueError):  # the server says what is wrong with it
        listed = islice(body.fields["conversation_ids"].items(), MOST_KEPT)
        return [each.decoded() for each in listed if each.begins(b'"') and each.size <= LONGEST_ID]
    return []
