"""What a model cannot take: knowing it from a backend's error, and saying it as each API does."""

import re
from typing import Any

from llamawright.agent.door.table import Local, Route
from llamawright.agent.door.too_long import TOO_LONG
from llamawright.agent.spec.traits import Ability
from llamawright.door.refusals import Refusal

# No text that people write has this many bytes to a token.
MOST_BYTES_IN_A_TOKEN = 32
MOST_OF_A_TEMPLATE = 512  # tokens that it adds to a prompt, beyond those of the request's JSON
LIMIT = re.compile(rb'(?:"n_ctx": ?|current batch size: |context length (?:is |of |\())(\d{1,9})')
TOKENS = re.compile(rb'(?:"n_prompt_tokens": ?|input \(|resulted in |request has )(\d{1,9})')


class TooLong(Refusal):
    def __init__(self, path: str, tokens: int | None, limit: int | None, advice: str = "") -> None:
        self.tokens, self.limit = tokens, limit
        # Clients know these two wordings, and shorten their conversation when they see one.
        if path.endswith("/messages"):
            figures = f": {tokens or f'over {limit}'} tokens > {limit} maximum" if limit else ""
            message = f"prompt is too long{figures}."
        elif limit:
            message = f"This model's maximum context length is {limit} tokens. However, your "
            message += f"request has {tokens} tokens." if tokens else "request has more."
        else:
            message = "The request is over this model's maximum context length."
        advice = advice or "Shorten it, or raise the server's `context`."
        super().__init__("context_length_exceeded", f"{message} {advice}")

    @staticmethod
    def told_by(error: bytes, path: str, context: int | None) -> "TooLong | None":
        if not TOO_LONG.search(error):
            return None
        tokens, limit = (_number(pattern, error) for pattern in (TOKENS, LIMIT))
        return TooLong(path, tokens, limit or context)

    @property
    def document(self) -> dict[str, Any]:
        document = super().document
        document["error"] |= {"n_prompt_tokens": self.tokens, "n_ctx": self.limit}
        return document


def able_to(ability: Ability, routes: list[Route], name: str, what: str = "") -> list[Route]:
    """Keep those that have the ability. A remote must say for itself if it lacks one."""
    able = [each for each in routes if not (isinstance(each, Local) and each.traits.lacks(ability))]
    if able:
        return able
    message = f'"{name or routes[0].name}" does not support {what or ability}.'
    raise Refusal("model_unable", f"{message} /v1/models tells what each model can do.")


def may_exceed(size: int, limit: int) -> bool:
    """Whether a request of that many bytes is worth counting. A token has at least one."""
    return size + MOST_OF_A_TEMPLATE > limit


def _number(pattern: re.Pattern[bytes], text: bytes) -> int | None:
    found = pattern.search(text)
    return int(found[1]) or None if found else None
