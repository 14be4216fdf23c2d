"""From a request to its handler, with Proxmox's order of checks: route, privileges, parameters."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

from tests.lab.pve.cluster import Cluster
from tests.lab.pve.parameters import Check, verify
from tests.lab.pve.server import Rejection, Request

Arguments = dict[str, str]  # the parameters, and the variables in the path
Handler = Callable[[Cluster, Arguments], object]


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Handler
    needs: tuple[str, ...] = ()  # a path, then privileges of which any one will do
    required: Mapping[str, Check] | None = None
    optional: Mapping[str, Check] | None = None

    @cached_property
    def pattern(self) -> re.Pattern:
        return re.compile(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", self.path))


def dispatch(routes: list[Route], cluster: Cluster, request: Request) -> object:
    for route in routes:
        if route.method == request.method and (found := route.pattern.fullmatch(request.path)):
            variables = found.groupdict()
            if route.needs:
                cluster.access.check(route.needs[0].format(**variables), *route.needs[1:])
            if "node" in variables:
                _reach(cluster, variables["node"])
            verify(request.parameters, route.required or {}, route.optional or {})
            return route.handler(cluster, request.parameters | variables)
    raise Rejection(501, f"Method '{request.method} {request.path}' not implemented")


def _reach(cluster: Cluster, node: str) -> None:
    if node not in cluster.nodes:
        raise Rejection(500, f"hostname lookup '{node}' failed - failed to get address info for: {node}")
    if not cluster.nodes[node].online:
        raise Rejection(595, "No route to host")
