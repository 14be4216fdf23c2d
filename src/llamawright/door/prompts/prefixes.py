"""How much two requests have in common at their start, told from digests and with no text kept."""

import hashlib
from dataclasses import dataclass

from llamawright.door.bodies import Outgoing, Piece

# The fields that make a prompt, or change what it computes, in about the order of a template.
FIELDS = (
    *("lora", "chat_template_kwargs", "tools", "system", "instructions"),
    *("messages", "input", "prompt"),
)
SHORTEST_STEP = 64  # bytes between two digests
STEPS_TO_DOUBLE = 128  # about; so a body of 32 MiB has a thousand digests
# A client may rewrite the end of its last turn, as when it moves a `cache_control` mark.
REWRITTEN_BYTES = 256
REWRITTEN_SHARE = 0.03


@dataclass(frozen=True)
class Prefixes:
    digests: tuple[str, ...]  # of ever longer prefixes, the last of which is the whole
    size: int
    messages: int

    @staticmethod
    def of(outgoing: Outgoing) -> "Prefixes":
        body = outgoing.body
        parts: list[Piece] = []
        for name in FIELDS:
            if name == "messages" and outgoing.system:
                parts.append(outgoing.system.encode(errors="replace"))
            parts.append(body.text_of(name))
        running = hashlib.sha256(outgoing.path.removeprefix("/v1").encode())
        digests = []
        size, end = 0, _next_end(0)
        for part in parts:
            while part:
                step, part = part[: end - size], part[end - size :]
                running.update(step)
                size += len(step)
                if size == end:
                    digests.append(running.hexdigest()[:12])
                    end = _next_end(end)
        # Inside a JSON string the quotes would be escaped, so this counts only keys.
        return Prefixes((*digests, running.hexdigest()[:12]), size, body.data.count(b'"role"'))

    def shared_with(self, other: "Prefixes") -> int:
        """Return the bytes with which both begin."""
        shared = 0
        for ours, theirs in zip(self.digests, other.digests, strict=False):
            if ours != theirs:
                break
            shared = _next_end(shared)
        return min(shared, self.size, other.size)

    def share_of(self, other: "Prefixes") -> float:
        """Return how much of the other this one begins with, from 0 to 1."""
        return self.shared_with(other) / max(other.size, 1)

    def continues(self, other: "Prefixes") -> bool:
        """Whether this is a later turn of that conversation."""
        rewritten = other.size - self.shared_with(other)
        is_all_there = rewritten <= REWRITTEN_BYTES + REWRITTEN_SHARE * other.size
        return self.messages > other.messages and is_all_there and rewritten < other.size


@dataclass(eq=False)
class Prompt:
    """One request's prompt. Its tokens are known once it has been answered."""

    key: str  # the name of its key, if that has one
    client: str  # that name, or else an address
    prefixes: Prefixes
    tokens: int = 0
    answer_tokens: int = 0
    is_counted: bool = True  # by its server; an answer that is cut has only an estimate
    continues: bool = False  # an earlier prompt of that client's
    recurring: float = 0  # the share of it with which an earlier one began

    @property
    def held_tokens(self) -> int:
        return self.tokens + self.answer_tokens

    def tokens_for(self, later: "Prompt") -> float:
        """Estimate the tokens that the later one need not read, if this is in its slot."""
        return self.tokens * later.prefixes.share_of(self.prefixes)


def _next_end(end: int) -> int:
    return end + max(SHORTEST_STEP, end // STEPS_TO_DOUBLE)
