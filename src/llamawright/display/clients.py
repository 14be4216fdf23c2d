"""Ready settings for people's clients, with no key on a command line."""

import json
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from rich.table import Table

from llamawright.agent.spec.answers import OfferedModel
from llamawright.display.terminal import plain
from llamawright.display.views import draw, say
from llamawright.steps.access import QUESTION, Connection

ANY_KEY = "none"  # for clients that insist on one
LOOPBACK_NAMES = ("127.0.0.1", "::1", "localhost")
ASKING = f"messages = [{{'role': 'user', 'content': {QUESTION!r}}}]"
OPEN_WEBUI_WAITS = 300  # seconds, unless it is told otherwise
OPENCODE_ASKS_FOR = 32000  # tokens in an answer, unless it is given a lower limit
ROOM_FOR_OPENCODE = 32768  # its first request alone has about 8,000 tokens
ROOM_FOR_HOME_ASSISTANT = 8192  # what it asks of an Ollama


@dataclass(frozen=True)
class Client:
    title: str  # says where the settings go
    settings: str
    notes: tuple[str, ...] = ()
    is_of_use: bool = True  # or else the notes say why not


def clients_of(connection: Connection) -> list[Client]:
    clients = []
    if connection.chat_models:
        clients += [*_open_webui(connection), _home_assistant(connection), _opencode(connection)]
    libraries = (_openai(connection), _anthropic(connection), _ollama(connection))
    return clients + [library for library in libraries if library]


def show(connection: Connection) -> None:
    say(f"Base URL  {connection.base_url}")
    say(f"API key   {connection.key or 'none is needed'}")
    if urlsplit(connection.url).hostname in LOOPBACK_NAMES:
        reach = "Only the host itself reaches this, and no container on it."
        say(f"{reach} For the LAN, set `listen: 0.0.0.0`.", "yellow")
    say("")
    draw(_table_of(connection.models))
    for client in clients_of(connection):
        say(f"\n# {client.title}", "bold")
        for note in client.notes:
            say(f"# {note}", "yellow")
        if client.is_of_use:
            say(client.settings)


def _table_of(models: dict[str, OfferedModel]) -> Table:
    headings = ("Model", "Is", "Context", "Can do", "Also called")
    table = Table(*headings, box=None, pad_edge=False, padding=(0, 2, 0, 0))
    for column in table.columns:
        column.overflow = "fold"
    for name, model in models.items():
        if model.same_as:
            continue
        traits = model.traits
        cells = (
            name,
            traits.title or "on another machine",
            f"{traits.context:,}" if traits.context else "unknown",
            ", ".join(traits.abilities).replace("completion", "chat") or "unknown",
            ", ".join(other for other in models if models[other].same_as == name),
        )
        table.add_row(*map(plain, cells))
    return table


def _key(connection: Connection) -> str:
    return connection.key or ANY_KEY


def _open_webui(connection: Connection) -> list[Client]:
    place = "Open Admin Settings > Connections > OpenAI, and add a connection."
    in_the_panel = f"URL: {connection.base_url}\nAPI key: {_key(connection)}"
    if any(model.same_as or not model.chats for model in connection.models.values()):
        in_the_panel += f"\nModel IDs: {', '.join(connection.chat_models)}"
    variables = f"OPENAI_API_BASE_URL={connection.base_url}\nOPENAI_API_KEY={_key(connection)}"
    notes = ["It reads the URL and key only at its first launch. Later, use the admin panel."]
    if connection.wait > OPEN_WEBUI_WAITS:
        variables += f"\nAIOHTTP_CLIENT_TIMEOUT={connection.wait + OPEN_WEBUI_WAITS}"
        notes.append("The timeout is read at every launch, and lets it wait as the door does.")
    return [
        Client("Open WebUI, in its admin panel", in_the_panel, (place,)),
        Client("Open WebUI, in its environment file", variables, tuple(notes)),
    ]


def _home_assistant(connection: Connection) -> Client:
    models, notes = _with_tools(connection, "controlling devices", ROOM_FOR_HOME_ASSISTANT)
    settings = f"URL: {connection.base_url}\nAPI key: {_key(connection)}"
    if models:
        settings += f"\nModel: {next(iter(models))}"
        place = "In Settings > Devices & services, add the llama.cpp integration (from 2026.8)."
        if connection.is_a_door:
            place += f" The Ollama integration works too, with the URL {connection.url}."
        notes.insert(0, place)
    title = "Home Assistant, in an integration for OpenAI-compatible servers"
    return Client(title, settings, tuple(notes), is_of_use=bool(models))


def _opencode(connection: Connection) -> Client:
    models, notes = _with_tools(connection, "OpenCode", ROOM_FOR_OPENCODE)
    for name, model in models.items():
        if not model.traits.context:
            notes.append(f"The context of `{name}` is not known here. Add its `limit` yourself.")
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": connection.base_url, "apiKey": _key(connection)},
        "models": {name: _in_opencode(name, model) for name, model in models.items()},
    }
    settings = json.dumps({"provider": {"llamawright": provider}}, indent=2)
    return Client("OpenCode, in opencode.json", settings, tuple(notes), is_of_use=bool(models))


def _in_opencode(name: str, model: OfferedModel) -> dict[str, Any]:
    traits = model.traits
    entry: dict[str, Any] = {"name": name, "tool_call": True}
    if "thinking" in traits.abilities:
        entry["reasoning"] = True
    if "vision" in traits.abilities:
        entry["attachment"] = True
        entry["modalities"] = {"input": ["text", "image"], "output": ["text"]}
    if traits.context:  # it compacts a session once that fills the context less the output
        output = min(traits.context // 4, OPENCODE_ASKS_FOR)
        entry["limit"] = {"context": traits.context, "output": output}
    return entry


def _with_tools(
    connection: Connection, purpose: str, room: int
) -> tuple[dict[str, OfferedModel], list[str]]:
    """Return the models that may call tools, those known to have the room first, and any doubts."""
    able, cramped, unable = {}, {}, []
    for name, model in connection.chat_models.items():
        if model.traits.lacks("tools"):
            unable.append(name)
        elif (model.traits.context or 0) >= room:
            able[name] = model
        else:
            cramped[name] = model
    notes = [
        f"`{name}` has {model.traits.context:,} tokens of context, and {purpose} needs about "
        f"{room:,}. Raise its `context`."
        for name, model in cramped.items()
        if model.traits.context
    ]
    if unable:
        names = ", ".join(f"`{name}`" for name in unable)
        notes.append(f"Not offered, since {purpose} needs a model that calls tools: {names}.")
    return able | cramped, notes


def _embedding_model(connection: Connection) -> str | None:
    models = connection.models
    return next((name for name in models if models[name].kind == "embedding"), None)


def _openai(connection: Connection) -> Client | None:
    lines = [
        "from openai import OpenAI",
        f"client = OpenAI(base_url={connection.base_url!r}, api_key={_key(connection)!r})",
    ]
    if model := next(iter(connection.chat_models), None):
        lines += [
            ASKING,
            f"answer = client.chat.completions.create(model={model!r}, messages=messages)",
            "print(answer.choices[0].message.content)",
        ]
    elif model := _embedding_model(connection):
        lines += [
            f"answer = client.embeddings.create(model={model!r}, input={QUESTION!r})",
            "print(answer.data[0].embedding)",
        ]
    return Client("The openai library", "\n".join(lines)) if model else None


def _anthropic(connection: Connection) -> Client | None:
    """Only for the host's own servers, since a remote need not have that route."""
    models = connection.chat_models
    model = next((name for name in models if models[name].kind == "chat"), None)
    lines = (
        "from anthropic import Anthropic",
        f"client = Anthropic(base_url={connection.url!r}, api_key={_key(connection)!r})  # no /v1",
        ASKING,
        f"answer = client.messages.create(model={model!r}, messages=messages, max_tokens=1024)",
        "print(''.join(part.text for part in answer.content if part.type == 'text'))",
    )
    return Client("The anthropic library", "\n".join(lines)) if model else None


def _ollama(connection: Connection) -> Client | None:
    if not connection.is_a_door:  # which is what speaks that API
        return None
    headers = {"Authorization": f"Bearer {connection.key}"}
    login = f", headers={headers!r}" if connection.key else ""
    lines = ["from ollama import Client", f"client = Client(host={connection.url!r}{login})"]
    if model := next(iter(connection.chat_models), None):
        lines += [ASKING, f"print(client.chat(model={model!r}, messages=messages).message.content)"]
    elif model := _embedding_model(connection):
        lines += [f"print(client.embed(model={model!r}, input={QUESTION!r}).embeddings[0])"]
    return Client("The ollama library", "\n".join(lines)) if model else None
