"""The door's page and its metrics. Looking at either is no use of any server."""

from aiohttp import web

from llamawright.agent.door.table import Accepted
from llamawright.door import keys
from llamawright.door.call import Call
from llamawright.door.page import actions, document, metrics, state
from llamawright.door.page.viewer import Viewer
from llamawright.door.refusals import Refusal

PAGES = ("/", "/metrics")
FOR_THE_SCRIPT = "/page/"
MARK = "X-Llamawright-Page"  # no form, link or image can send a header
PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def takes_a_password(call: Call) -> bool:
    """A browser sends its password whichever site makes the request, and so must not be trusted."""
    is_a_visit = call.is_reading and call.path in PAGES and "Origin" not in call.request.headers
    return is_a_visit or _is_from_the_page(call)


async def answer(call: Call, key: Accepted) -> web.Response | None:
    """Return None if the request is for none of the pages."""
    if call.path.startswith(FOR_THE_SCRIPT):
        response = await _answer_the_script(call, Viewer.of(call, key))
    elif call.is_reading and call.path == "/metrics":
        response = web.Response(text=await metrics.text_for(call.door, Viewer.of(call, key)))
    elif call.is_reading and call.path == "/":
        response = document.response(call.door.dispatcher.table.host)
    else:
        return None
    response.headers.update(PRIVATE)
    return response


async def _answer_the_script(call: Call, viewer: Viewer) -> web.Response:
    if not _is_from_the_page(call):
        raise Refusal("origin_forbidden", "Only the door's own page may ask for that.")
    match call.request.method, call.path.removeprefix(FOR_THE_SCRIPT).split("/"):
        case "GET", ["state"]:
            return web.json_response(await state.seen_by(viewer, call.door))
        case "POST", [verb, name] if verb in actions.BY_VERB:
            await actions.do(verb, name, call, viewer)
            return web.Response(status=204)
    raise Refusal("bad_request", "The door does not know what the page asks. Reload the page.")


def _is_from_the_page(call: Call) -> bool:
    """Not even from a site in `door.origins`, which may send any header."""
    return MARK in call.request.headers and keys.is_its_own_origin(call.request.headers)
