"""A request for OpenAI's /v1/responses, as the chat request that an engine makes of it."""

from typing import Any

ONLY_THERE = ("instructions", "max_output_tokens")
KEPT_BY_OPENAI = ("previous_response_id", "conversation", "prompt")
TRANSLATED = (*ONLY_THERE, *KEPT_BY_OPENAI, "input", "text", "reasoning", "tools", "tool_choice")


class NoChatRequest(Exception):
    """Its text says why, and quotes nothing of the request."""


def is_meant(request: dict[str, Any], url: object) -> bool:
    """Requests for embeddings have an `input` too, and so have many data sets."""
    if isinstance(url, str):
        return url.rstrip("/").endswith("/responses")
    given = request.get("input")
    has_messages = isinstance(given, list) and any(isinstance(item, dict) for item in given)
    is_likely = has_messages or any(key in request for key in ONLY_THERE)
    return is_likely and given is not None and "messages" not in request


def as_chat_request(request: dict[str, Any]) -> dict[str, Any]:
    for key in KEPT_BY_OPENAI:
        if request.get(key):
            raise NoChatRequest(f"`{key}` stands for text that is not in the file")
    chat = {key: value for key, value in request.items() if key not in TRANSLATED}
    chat["messages"] = _messages(request.get("instructions"), request.get("input"))
    match request.get("max_output_tokens"):
        case int() | None as length:
            chat["max_tokens"] = length or chat.get("max_tokens")
        case _:
            raise NoChatRequest("`max_output_tokens` is not a whole number")
    match request.get("text"):
        case {"format": {"type": "json_schema", **schema}}:
            chat["response_format"] = {"type": "json_schema", "json_schema": schema}
        case {"format": {"type": "json_object"} as wanted}:
            chat["response_format"] = wanted
    match request.get("reasoning"):
        case {"effort": str(effort)}:
            chat["reasoning_effort"] = effort
    given = request.get("tools")
    if tools := list(filter(None, map(_function, given if isinstance(given, list) else []))):
        choice = request.get("tool_choice") or "auto"
        chat |= {"tools": tools, "tool_choice": _function(choice) or choice}
    return chat


def _function(tool: object) -> dict[str, Any] | None:
    """The engines pass over OpenAI's own tools, such as its search."""
    match tool:
        case {"type": "function", **function}:
            return {"type": "function", "function": function}
    return None


def _messages(instructions: object, given: object) -> list[dict[str, Any]]:
    if not given or not isinstance(given, str | list):
        raise NoChatRequest("`input` is neither a text nor a list of messages")
    messages: list[dict[str, Any]] = []
    if instructions:
        messages.append({"role": "system", "content": _content(instructions)})
    for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
        match item:
            case {"type": "function_call", "call_id": call, "name": name, "arguments": arguments}:
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": ""})
                function = {"name": name, "arguments": arguments}
                calls = messages[-1].setdefault("tool_calls", [])
                calls.append({"id": call, "type": "function", "function": function})
            case {"type": "function_call_output", "call_id": call, "output": output}:
                messages.append({"role": "tool", "tool_call_id": call, "content": _content(output)})
            case {"type": "reasoning"}:
                continue  # another model's thought, and mostly encrypted
            case {"role": str(role), "content": content}:
                role = "system" if role == "developer" else role
                messages.append({"role": role, "content": _content(content)})
            case _:
                raise NoChatRequest("an item of `input` is no message, call or call's output")
    return messages


def _content(content: object) -> str | list[dict[str, Any]]:
    if isinstance(content, str):
        return content
    parts: list[dict[str, Any]] = []
    for part in content if isinstance(content, list) else [content]:
        match part:
            case {"type": "input_text" | "output_text", "text": str(text)}:
                parts.append({"type": "text", "text": text})
            case {"type": "input_image", "image_url": str(url)}:
                parts.append({"type": "image_url", "image_url": {"url": url}})
            case _:
                raise NoChatRequest("a message holds something other than text and images")
    return parts
