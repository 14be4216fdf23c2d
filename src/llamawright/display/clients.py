"""People's clients: ready settings, with no key on a command line, and their usage."""

import json
import time
from urllib.parse import urlsplit

from rich.table import Table

from llamawright.agent.door.usage import Usage
from llamawright.display.terminal import plain
from llamawright.display.views import draw, say
from llamawright.steps.access import Connection

ANY_KEY = "none"  # for clients that insist on one
LOOPBACK_NAMES = ("127.0.0.1", "::1", "localhost")


def settings_for(connection: Connection) -> dict[str, str]:
    """Return each client's settings, by a title that says where they go."""
    key = connection.key or ANY_KEY
    model = next(iter([*connection.chat_models, *connection.models]))
    return {
        "Open WebUI, in its environment file": (
            f"OPENAI_API_BASE_URL={connection.base_url}\nOPENAI_API_KEY={key}"
        ),
        "Home Assistant, in an integration for OpenAI-compatible servers": (
            f"URL: {connection.base_url}\nAPI key: {key}\nModel: {model}"
        ),
        "The openai library": _python(connection, key, model),
        "OpenCode, in opencode.json": _opencode(connection, key),
    }


def show(connection: Connection) -> None:
    say(f"Base URL  {connection.base_url}")
    say(f"API key   {connection.key or 'none is needed'}")
    say(f"Models    {', '.join(connection.models)}")
    if urlsplit(connection.url).hostname in LOOPBACK_NAMES:
        say("Only the host itself reaches this. For the LAN, set `listen: 0.0.0.0`.", "yellow")
    for title, settings in settings_for(connection).items():
        say(f"\n# {title}", "bold")
        say(settings)


def _python(connection: Connection, key: str, model: str) -> str:
    lines = (
        "from openai import OpenAI",
        f"client = OpenAI(base_url={connection.base_url!r}, api_key={key!r})",
        "messages = [{'role': 'user', 'content': 'What is the capital of France?'}]",
        f"answer = client.chat.completions.create(model={model!r}, messages=messages)",
        "print(answer.choices[0].message.content)",
    )
    return "\n".join(lines)


def _opencode(connection: Connection, key: str) -> str:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": connection.base_url, "apiKey": key},
        "models": {name: {"name": name} for name in connection.chat_models},
    }
    return json.dumps({"provider": {"llamawright": provider}}, indent=2)


def show_usage(usage: Usage) -> None:
    if not usage.days:
        say("The door has had no request in that time.")
    for title, totals in (("Key", usage.keys), ("Model", usage.models), ("Day", usage.days)):
        table = Table(
            title, "Requests", "Failed", "Prompt tokens", "Cached", "Answer tokens", box=None
        )
        for name, total in totals.items():
            tokens = (total.prompt_tokens, total.cached_tokens, total.answer_tokens)
            figures = [f"{count:,}" for count in (total.requests, total.failed, *tokens)]
            table.add_row(*map(plain, (name or "(none)", *figures)))
        if totals:
            draw(table)
            say("")
    table = Table(
        "When",
        "Key",
        "Model",
        "Outcome",
        "Waited",
        "First token",
        "Took",
        "Tokens",
        "Slow for",
        box=None,
    )
    for each in usage.last:
        times = (each.queued + each.loading, each.first_token, each.seconds)
        cells = [
            time.strftime("%m-%d %H:%M:%S", time.localtime(each.at)),
            each.key,
            each.model,
            each.outcome,
        ]
        cells += ["" if seconds is None else f"{seconds:.1f} s" for seconds in times]
        cells += [f"{each.prompt_tokens} in, {each.answer_tokens} out", ", ".join(each.slow)]
        table.add_row(*map(plain, cells))
    if usage.last:
        draw(table)
