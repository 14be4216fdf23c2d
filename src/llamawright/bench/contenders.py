"""The servers in a benchmark: a host's own, timed on that host, or any URL, timed from here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from llamawright.agent.answers import Limits
from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.measure.stopwatch import Endpoint
from llamawright.agent.measure.work import Question, Timing, Work
from llamawright.agent.request import Arguments
from llamawright.config.reader import PLACEHOLDER
from llamawright.remote.agent import Agent


@dataclass(frozen=True)
class Contender:
    name: str
    time_together: Callable[[Sequence[Question]], list[Timing]]
    limits: Limits | None = None


def on_host(name: str, agent: Agent, server: str | None, depths: tuple[int, ...]) -> Contender:
    def time_together(questions: Sequence[Question]) -> list[Timing]:
        return agent.ask("time", list[Timing], Arguments(server=server, work=Work("", tuple(questions))))

    return Contender(name, time_together, agent.ask("limits", Limits, Arguments(server=server, depths=depths)))


def api_root(url: str) -> str:
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        well_formed = parts.port != 0 and parts.scheme in ("http", "https") and bool(parts.hostname)
    except ValueError:
        well_formed = False
    if "@" in url or "?" in url:
        raise BadInput("A login or a key in a URL would show in process lists.", "Use --key-env.")
    if not well_formed or not url.isascii() or not url.isprintable() or " " in url or PLACEHOLDER.search(url):
        raise BadInput(f"`{url}` is not a server's URL.", "For example: http://127.0.0.1:11434")
    path = parts.path.rstrip("/").removesuffix("/chat/completions")
    return f"{parts.scheme}://{parts.netloc}{path if path.endswith('/v1') else f'{path}/v1'}"


def at_url(root: str, model: str | None, key: str | None) -> Contender:
    try:
        models = [model] if model else Endpoint(root, key=key).models()
    except Failure as failure:
        raise Failure(f"{root}: {failure.cause}", "Check that it is running; --key-env gives it a key.") from None
    if len(models) != 1:
        raise BadInput(f"{root} has {len(models)} models: {', '.join(models[:12])}.", "Name one with --model.")
    name = root.partition("://")[2].removesuffix("/v1") + (f" {model}" if model else "")
    return Contender(name, Endpoint(root, models[0], key).time_together)
