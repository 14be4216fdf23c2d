"""Which part answers each route of Ollama's API."""

from aiohttp import web

from llamawright.agent.door.table import Accepted, Route
from llamawright.door import routing
from llamawright.door.call import Call
from llamawright.door.json_text import strings_in
from llamawright.door.ollama import catalogue, unloading
from llamawright.door.ollama.embedding import Embedding
from llamawright.door.ollama.fields import Fields, wrong
from llamawright.door.ollama.generation import Generation
from llamawright.door.ollama.translation import Translation
from llamawright.door.refusals import Refusal
from llamawright.door.routing import Need
from llamawright.door.sending import Sending

PREFIX = "/api/"
VERSION = "0.24.0"  # of the Ollama that we are tested beside; clients compare it
GREETING = "Ollama is running"
TRANSLATIONS: dict[str, type[Translation]] = {
    **dict.fromkeys(("chat", "generate"), Generation),
    **dict.fromkeys(("embed", "embeddings"), Embedding),
}
TO_ADD = "Its owner adds a model with `llamawright add-model`, and then `llamawright provision`."
TO_NAME = "Give the server `names` in its host file, or run `llamawright import-command --file`."
NOT_DONE = {
    "delete": "Its owner removes a model with `llamawright remove-model`.",
    "create": TO_NAME,
    "copy": TO_NAME,
    "blobs": TO_ADD,
    "push": "It sends no model anywhere.",
}
BYTES_FOR_A_STRING = 250  # that the objects which stand for it take


def greeting(call: Call) -> web.Response | None:
    """Ollama's clients look for it at `/`, where a browser gets the page."""
    is_a_browser = "text/html" in call.request.headers.get("Accept", "")
    if call.is_reading and call.path == "/" and not is_a_browser:
        return web.Response(text=GREETING, headers={"Vary": "Accept"})
    return None


async def answer(call: Call, key: Accepted) -> web.StreamResponse:
    name, method = call.path.removeprefix(PREFIX).partition("/")[0], call.request.method
    match "GET" if method == "HEAD" else method, name:
        case "GET", "version":
            return web.json_response({"version": VERSION})
        case "GET", "tags":
            return web.json_response(catalogue.tags(call.door, key))
        case "GET", "ps":
            return web.json_response(await catalogue.loaded(call.door, key))
        case "POST", "show":
            routes, asked = await _model_of(call, key)
            return web.json_response(catalogue.show(routes, key, asked))
        case "POST", "pull":  # clients pull a model to be sure of it
            await _model_of(call, key)
            return web.Response(text='{"status":"success"}\n', content_type="application/json")
        case "POST", _ if name in TRANSLATIONS and call.path == PREFIX + name:
            return await _work(call, key, TRANSLATIONS[name])
        case _, _ if name in NOT_DONE:
            message = f"This is llamawright, which has no {PREFIX}{name}. {NOT_DONE[name]}"
            raise Refusal("not_implemented", message)
    raise Refusal("route_not_found", f"llamawright does not answer {method} {call.path[:100]}.")


def error_of(refusal: Refusal) -> dict[str, str]:
    if refusal.code == "model_not_found":  # clients look for these words
        return {"error": f"model not found. {refusal.message} {TO_ADD}"}
    return {"error": refusal.message}


async def _model_of(call: Call, key: Accepted) -> tuple[list[Route], str]:
    await call.read_the_body()
    request = Fields.of_a_body(call.body.data)
    asked = request.scalar("model", str) or request.scalar("name", str)
    if not asked:
        raise wrong("model", "given")
    return routing.backends_for(call.door.dispatcher.table, key, asked, "GET", call.path), asked


async def _work(call: Call, key: Accepted, kind: type[Translation]) -> web.StreamResponse:
    call.need = Need.SLOT
    await call.read_the_body()
    data = call.body.data
    call.reserve(2 * len(data) + BYTES_FOR_A_STRING * strings_in(data))  # with its translation
    translation = kind(call, Fields.of_a_body(data))
    if not call.asked:
        raise wrong("model", "given")
    unloads = translation.claim == 0
    if translation.is_empty:
        call.need = Need.RUNNING if unloads else Need.LOADED
    if translation.is_empty and unloads:
        await unloading.unload(call, key)
        return web.json_response(translation.empty_answer("unload"))
    sending = Sending(call, translation)
    del data, translation  # so that the body is freed once the answer begins
    try:
        return await sending.pass_on()
    finally:
        if unloads and call.has_an_answer:
            unloading.unload_afterwards(call)
