"""Knowing from a backend's error that a prompt was too long, for the door and for `chat`."""

import re

# As the engines, another door, vLLM, SGLang and OpenAI put it.
TOO_LONG = re.compile(
    rb"context_length_exceeded|exceed_context_size|exceeds the (available )?context"
    rb"|too large to process|maximum context length|longer than the model's context length"
)
