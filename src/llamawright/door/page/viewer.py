"""Who is looking, and so what the page and the metrics may tell them."""

from dataclasses import dataclass

from llamawright.agent.door.table import Accepted, Route
from llamawright.door import keys
from llamawright.door.call import Call


@dataclass(frozen=True)
class Viewer:
    key: Accepted
    client: str
    is_an_owner: bool
    routes: list[Route]  # those that it may use

    @staticmethod
    def of(call: Call, key: Accepted) -> "Viewer":
        table = call.door.dispatcher.table
        is_an_owner = key.is_an_owners
        if not table.accepted:
            is_an_owner = keys.is_at_the_host(call.request.headers, call.request.remote or "")
        return Viewer(key, call.client, is_an_owner, table.open_to(key.models))

    def sees(self, model: str) -> bool:
        """No name stands for the host itself. A key with no limit also sees those that are gone."""
        return not model or not self.key.models or any(each.name == model for each in self.routes)
