"""Giving a request the system prompt and parameters of the name that it asks for."""

from llamawright.agent.spec.door_spec import NameSpec
from llamawright.door import routing
from llamawright.door.bodies import Outgoing

# What the APIs call one parameter. A request that has any of them has its own.
SAME_PARAMETER = (
    ("max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"),
    ("stop", "stop_sequences"),
    ("response_format", "json_schema", "grammar"),
)
# The fields in which an API takes its system prompt, where that is no message.
SYSTEM_FIELDS = {"messages": "system", "responses": "instructions"}
RENAMED = {
    "messages": {"stop": "stop_sequences"},
    "responses": {"max_tokens": "max_output_tokens"},
    "completion": {"max_tokens": "n_predict"},
    "infill": {"max_tokens": "n_predict"},
}


def apply(preset: NameSpec, outgoing: Outgoing) -> None:
    api = outgoing.path.removeprefix("/v1").strip("/")
    api = api.removesuffix("/count_tokens").removesuffix("/input_tokens")
    body = outgoing.body
    if routing.NEEDS[routing.Need.SLOT].fullmatch(f"/{api}") or api == "apply-template":
        for key, value in preset.parameters.items():
            same = next((names for names in SAME_PARAMETER if key in names), (key,))
            if not any(map(body.has, same)):
                outgoing.defaults[RENAMED.get(api, {}).get(key, key)] = value
    if api in ("chat/completions", "apply-template", "messages") and body.first_role is not None:
        outgoing.examples = [vars(message) for message in preset.messages]
    if not preset.system or body.first_role in ("system", "developer"):
        return
    if api in SYSTEM_FIELDS:
        outgoing.defaults[SYSTEM_FIELDS[api]] = preset.system
    elif api in ("chat/completions", "apply-template") and body.first_role is not None:
        outgoing.system = preset.system
