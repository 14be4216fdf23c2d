"""The door's own errors, in the form that OpenAI's and Anthropic's clients read."""

from typing import Any

STATUSES = {
    "bad_request": 400,
    "context_length_exceeded": 400,
    "model_unable": 400,
    "invalid_api_key": 401,
    "origin_forbidden": 403,
    "model_forbidden": 403,
    "route_forbidden": 403,
    "model_not_found": 404,
    "route_not_found": 404,
    "request_timeout": 408,
    "model_stays": 409,
    "request_too_large": 413,
    "unsupported_encoding": 415,
    "door_failed": 500,
    "not_implemented": 501,
    "model_failed": 502,
    "loop": 508,
}


class Refusal(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(code)
        self.code = code
        self.message = message
        self.status = STATUSES.get(code, 503)

    @property
    def document(self) -> dict[str, Any]:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        error = {"message": self.message, "type": kind, "param": None, "code": self.code}
        return {"type": "error", "error": error}
