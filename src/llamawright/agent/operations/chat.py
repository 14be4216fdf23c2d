"""One turn of a chat, asked on the host itself, where a door on loopback is in reach too.

It takes no lock and is no job, so its text is written nowhere.
"""

import json
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import quote

from ..door.too_long import TOO_LONG
from ..errors import BadInput, Failure
from ..host import Host
from ..jobs.caller import on_hang_up
from ..measure.client import MALFORMED, QUOTED_CHARACTERS, send_request
from ..servers import serving
from ..servers.state import require_started
from ..spec.addresses import Address, reachable_address
from ..spec.answers import ChatPiece, ChatResult, OfferedModel
from ..store import codec
from . import door
from .choosing import chosen_server, require_a_server
from .queries import Chat, DoorKey

SECONDS_TO_CONNECT = 10
ASKERS_MISTAKES = (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


@dataclass(frozen=True)
class Endpoint:
    model: str
    address: Address
    key: str | None = field(repr=False)
    is_a_door: bool = False
    tls: bool = False


def chat(host: Host, asked: Chat) -> ChatResult:
    endpoint = _at_the_door(host, asked) or _at_its_own_port(host, asked)
    result = ChatResult(endpoint.model)
    if asked.messages:
        sent_at = time.monotonic()
        with _request(endpoint, "/v1/chat/completions", _body_of(asked, endpoint)) as response:
            _relay(host, response, result, sent_at)
    elif endpoint.is_a_door:  # which knows every spelling of a name
        with _request(endpoint, f"/v1/models/{quote(endpoint.model)}", None) as response:
            if response.status != HTTPStatus.OK:
                _note_refusal(response, result)
    return result


def _at_the_door(host: Host, asked: Chat) -> Endpoint | None:
    status = door.status_of(host)
    if status is None:
        return None
    key = door.key(host, DoorKey(asked.key))
    kinds = key.models if key else status.models
    model = asked.model or _first_that_chats(host, kinds)
    _require_that_it_chats(model, kinds.get(model, "chat"))
    address = Address(reachable_address(status.listen), status.port)
    return Endpoint(model, address, key.value if key else None, is_a_door=True, tls=status.tls)


def _at_its_own_port(host: Host, asked: Chat) -> Endpoint:
    require_a_server(host)
    if asked.key:
        raise BadInput("Only a door has keys by name.", "Leave out --key.")
    incumbents = host.state.incumbents()
    kinds: dict[str, str] = {name: each.settings.kind for name, each in incumbents.items()}
    by_alias = {each.settings.alias: name for name, each in incumbents.items()}
    name = asked.model or _first_that_chats(host, kinds)
    name = chosen_server(host, name if name in incumbents else by_alias.get(name, name))
    _require_that_it_chats(name, kinds[name])
    require_started(host, name)
    client = serving.public_client_of(incumbents[name])
    return Endpoint(name, Address(client.address, client.port), client.key)


def _first_that_chats(host: Host, kinds: dict[str, str]) -> str:
    for name, kind in kinds.items():
        if OfferedModel(kind).chats:
            return name
    raise BadInput(
        f"{host.spec.name} has no chat model for you.",
        "Add one with `llamawright add-model --model SOURCE`.",
    )


def _require_that_it_chats(name: str, kind: str) -> None:
    if not OfferedModel(kind).chats:
        raise BadInput(f"`{name}` is for {kind}, and cannot chat.", "Name another with --server.")


def _body_of(asked: Chat, endpoint: Endpoint) -> dict[str, Any]:
    body = {
        "model": endpoint.model,
        "messages": asked.messages,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    return body | {"max_tokens": asked.max_tokens} if asked.max_tokens else body


@contextmanager
def _request(endpoint: Endpoint, path: str, body: Any) -> Iterator[HTTPResponse]:
    """Wait as long as the door does. If the controller hangs up so do we, which frees the slot."""
    try:
        with closing(_connection_to(endpoint)) as connection:
            connection.connect()
            connection.sock.settimeout(None)
            with (
                socket.fromfd(connection.sock.fileno(), socket.AF_INET, socket.SOCK_STREAM) as link,
                on_hang_up(lambda: link.shutdown(socket.SHUT_RDWR)),
                send_request(connection, path, body, endpoint.key) as response,
            ):
                yield response
    except (OSError, HTTPException) as error:
        who = "The door" if endpoint.is_a_door else f"`{endpoint.model}`"
        raise Failure(
            f"{who} gave no whole answer ({error}).", "See `llamawright status`."
        ) from None


def _connection_to(endpoint: Endpoint) -> HTTPConnection:
    if not endpoint.tls:
        return HTTPConnection(*endpoint.address, timeout=SECONDS_TO_CONNECT)
    # The connection stays on this machine, and the certificate has the name that others use.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return HTTPSConnection(*endpoint.address, timeout=SECONDS_TO_CONNECT, context=context)


def _relay(host: Host, response: HTTPResponse, result: ChatResult, sent_at: float) -> None:
    if response.status != HTTPStatus.OK:
        _note_refusal(response, result)
        return
    for line in response:
        label, _, data = line.decode(errors="replace").strip().partition(":")
        if label not in ("data", "error") or data.strip() == "[DONE]":
            continue
        try:
            event = json.loads(data)
            if label == "error" or "error" in event:
                _note_error(data, Failure, result)
                return
            if piece := _take_in(event, result):
                if result.first_token_seconds is None:
                    result.first_token_seconds = time.monotonic() - sent_at
                host.reporter.note(codec.dumps(piece))
        except MALFORMED:
            raise Failure(f"`{result.model}` sent something that is no part of a chat.") from None
    if not result.finish_reason:
        raise Failure(
            f"The answer of `{result.model}` broke off.",
            "See `llamawright status` and `llamawright logs`.",
        )


def _take_in(event: dict[str, Any], result: ChatResult) -> ChatPiece | None:
    """Note the event's figures, and return its text."""
    if timings := event.get("timings"):
        result.prompt_tokens = timings["prompt_n"]
        result.cached_tokens = max(0, timings.get("cache_n") or 0)
        result.answer_tokens = timings["predicted_n"]
        speeds = (timings.get("prompt_per_second"), timings.get("predicted_per_second"))
        result.prompt_speed, result.generation_speed = speeds
    elif (usage := event.get("usage")) and not result.answer_tokens:
        result.prompt_tokens = usage["prompt_tokens"]
        result.answer_tokens = usage["completion_tokens"]
    for choice in event.get("choices") or ():
        result.finish_reason = choice.get("finish_reason") or result.finish_reason
        delta = choice.get("delta") or {}
        thinking = delta.get("reasoning_content") or delta.get("reasoning")
        if delta.get("content") or thinking:
            return ChatPiece(str(delta.get("content") or ""), str(thinking or ""))
    return None


def _note_refusal(response: HTTPResponse, result: ChatResult) -> None:
    kind = BadInput if response.status in ASKERS_MISTAKES else Failure
    _note_error(response.read().decode(errors="replace"), kind, result)


def _note_error(text: str, kind: type[Failure], result: ChatResult) -> None:
    """Raise the error, unless it is one that the caller can mend by sending less."""
    message = text[:QUOTED_CHARACTERS]
    with suppress(*MALFORMED):
        document = json.loads(text)
        error = document.get("error", document)
        message = str(error if isinstance(error, str) else error["message"])
    if not TOO_LONG.search(text.encode()):
        raise kind(f"`{result.model}` did not answer: {message}")
    result.too_long = message
