"""From a request to the function that serves it."""

from typing import Any, cast

from ..host import Host
from ..spec.request import Request
from ..store import codec
from . import changes, queries
from .operation import Change, Planned, Query, Result


def query_in(request: Request) -> Query[Any]:
    return cast(Query[Any], codec.decode(getattr(queries, request.operation), request.arguments))


def change_in(request: Request) -> Change[Any]:
    return cast(Change[Any], codec.decode(getattr(changes, request.operation), request.arguments))


def ask(host: Host, query: Query[Result]) -> Result:
    return cast(Result, query.handler(query.function)(host, query))


def pending(host: Host, change: Change[Any]) -> list[Planned]:
    return cast(list[Planned], change.handler("pending")(host, change))


def apply(host: Host, change: Change[Result]) -> Result:
    return cast(Result, change.handler("apply")(host, change))
