"""Having a server that has just started read its clients' shared instruction, before they ask."""

from contextlib import suppress

from .. import workloads
from ..host import Host
from ..measure.client import BadAnswer, NoAnswer
from ..measure.stopwatch import Endpoint
from . import serving


def read_the_instruction(host: Host, name: str) -> None:
    """Send one request again. A cache saved to a file would suit only the build that wrote it."""
    question = workloads.bearer_of_the_instruction(host, name)
    client = serving.running_clients(host).get(name)
    if question and client and not client.activity().busy:
        with suppress(NoAnswer, BadAnswer):  # which the watch will see too, and may quote it
            Endpoint.of(client).time(question.asked_with(max_tokens=1))
