"""The servers in a benchmark: a host's own, timed on that host, or any URL, timed from here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from llamawright.agent.errors import BadInput, Failure
from llamawright.agent.measure.stopwatch import Endpoint
from llamawright.agent.measure.work import Question, Timing
from llamawright.agent.operations.queries import SpeedLimits, TimeRequests
from llamawright.agent.spec.answers import Limits
from llamawright.config.reader import PLACEHOLDER
from llamawright.remote.agent import Agent

MODELS_LISTED = 12


@dataclass(frozen=True)
class Contender:
    name: str
    time_together: Callable[[Sequence[Question]], list[Timing]]
    limits: Limits | None = None


def on_host(name: str, agent: Agent, server: str | None, depths: tuple[int, ...]) -> Contender:
    def time_together(questions: Sequence[Question]) -> list[Timing]:
        return agent.ask(TimeRequests(server, tuple(questions)))

    limits = agent.ask(SpeedLimits(server, depths))
    return Contender(name, time_together, limits)


def api_root(url: str) -> str:
    """Return the URL of a server's OpenAI API, ending in /v1, from any way of writing it."""
    if "@" in url or "?" in url:
        raise BadInput("A login or a key in a URL would show in process lists.", "Use --key-env.")
    with_scheme = url if "://" in url else f"http://{url}"
    if not _is_well_formed(with_scheme) or PLACEHOLDER.search(url):
        raise BadInput(f"`{url}` is not a server's URL.", "For example: http://127.0.0.1:11434")
    parts = urlsplit(with_scheme)
    path = parts.path.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
    return f"{parts.scheme}://{parts.netloc}{path}/v1"


def at_url(root: str, model: str | None, key: str | None) -> Contender:
    name = root.partition("://")[2].removesuffix("/v1")
    if model:
        name += f" {model}"
    endpoint = Endpoint(root, model or _only_model(root, key), key)
    return Contender(name, endpoint.time_together)


def _is_well_formed(url: str) -> bool:
    if not url.isascii() or not url.isprintable() or " " in url:
        return False
    try:
        parts = urlsplit(url)
        return parts.port != 0 and parts.scheme in ("http", "https") and bool(parts.hostname)
    except ValueError:
        return False


def _only_model(root: str, key: str | None) -> str:
    try:
        models = Endpoint(root, key=key).models()
    except Failure as failure:
        fix = "Check that it is running; --key-env gives it a key."
        raise Failure(f"{root}: {failure.cause}", fix) from None
    if len(models) != 1:
        listed = ", ".join(models[:MODELS_LISTED])
        raise BadInput(f"{root} has {len(models)} models: {listed}.", "Name one with --model.")
    return models[0]
