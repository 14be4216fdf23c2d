"""`options`, `format`, `think` and `logprobs`, as fields of a backend's request."""

import re
from typing import Any

from llamawright.door.backend import Backend
from llamawright.door.json_text import Json
from llamawright.door.ollama.fields import Fields, expecting, wrong

# The engines know these by the same names.
SAMPLING: dict[str, type] = {
    **dict.fromkeys(("temperature", "top_p", "min_p", "typical_p"), float),
    **dict.fromkeys(("repeat_penalty", "presence_penalty", "frequency_penalty"), float),
    **dict.fromkeys(("mirostat_tau", "mirostat_eta"), float),
    **dict.fromkeys(("top_k", "seed", "repeat_last_n", "mirostat"), int),
}
HONOURED = {*SAMPLING, "stop", "num_predict", "num_ctx"}
# Ollama's own, for what no request, name or setting chooses.
DEFAULTS = {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "min_p": 0}
LEVELS = ("low", "medium", "high", "max")
IGNORED = "X-Llamawright-Ignored"
MOST_LOGPROBS = 20


class Options:
    def __init__(self, request: Fields) -> None:
        options = request.block("options")
        self.context: int | None = max(0, options.scalar("num_ctx", int, 0)) or None
        self.think = _think_of(request)
        # They say how a model is loaded, or Ollama passes over them too.
        others = [key for key in options.given if key not in HONOURED]
        ignored = ", ".join(
            re.sub(r"[^\w.-]", "?", key[:40], flags=re.ASCII) for key in others[:20]
        )
        self.headers = {IGNORED: ignored} if ignored else {}
        given = [key for key in SAMPLING if key in options.given]
        self._fields = {key: options.scalar(key, SAMPLING[key]) for key in given}
        if "stop" in options.given:
            self._fields["stop"] = options.texts("stop")
        if "num_predict" in options.given:
            self._fields["max_tokens"] = max(0, options.scalar("num_predict", int)) or -1
        self._format = _format_of(request)
        self._logprobs = _logprobs_of(request)

    def most_tokens(self, backend: Backend) -> int | None:
        most = self._fields.get("max_tokens", backend.preset.parameters.get("max_tokens"))
        return int(most) if most and most > 0 else None

    def for_any_prompt(self, backend: Backend) -> dict[str, Any]:
        fields = dict(self._fields)
        if fields.get("repeat_last_n", 0) < 0:
            fields["repeat_last_n"] = backend.traits.context or self.context or 4096
        if backend.server is None:  # few take -1 for no limit and no seed
            unset = [key for key in ("max_tokens", "seed") if fields.get(key, 0) < 0]
            return {key: value for key, value in fields.items() if key not in unset}
        chosen = backend.server.sampling.keys() | backend.preset.parameters.keys()
        return {key: DEFAULTS[key] for key in DEFAULTS if key not in chosen} | fields

    def for_a_text(self, backend: Backend) -> dict[str, Any]:
        fields = self.for_any_prompt(backend)
        if self._format:
            fields["json_schema"] = self._format
        if self._logprobs is not None:
            fields["logprobs"] = fields["n_probs"] = max(1, self._logprobs)
        return fields

    def for_a_chat(self, backend: Backend) -> dict[str, Any]:
        fields = self.for_any_prompt(backend)
        if self._format:
            schema = {"name": "answer", "schema": self._format}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        if self._logprobs is not None:
            fields |= {"logprobs": True, "top_logprobs": max(1, self._logprobs)}
        if self.think is None or backend.traits.lacks("thinking"):
            return fields
        of_the_name = backend.preset.parameters.get("chat_template_kwargs")
        switches = dict(of_the_name) if isinstance(of_the_name, dict) else {}
        switches["enable_thinking"] = bool(self.think)
        if isinstance(self.think, str):
            level = "high" if self.think == "max" else self.think
            switches["reasoning_effort"] = level
            fields |= {} if backend.server else {"reasoning_effort": level}
        elif not self.think and backend.server:  # for a template that has no switch
            fields["thinking_budget_tokens"] = 0
        return fields | {"chat_template_kwargs": switches}

    @property
    def top_logprobs(self) -> int:
        return self._logprobs or 0


def _think_of(request: Fields) -> bool | str | None:
    if "think" not in request.given:
        return None
    with expecting("think", f"true, false or one of {', '.join(LEVELS)}"):
        think = request.given["think"].decoded()
        if isinstance(think, bool) or (isinstance(think, str) and think in LEVELS):
            return think
        raise ValueError


def _format_of(request: Fields) -> Json | None:
    given = request.given.get("format")
    if given is None or given.begins(b'""'):
        return None
    if given.begins(b'"json"'):
        return Json.of({"type": "object"})
    if not given.begins(b"{"):
        raise wrong("format", '"json" or a JSON Schema')
    return given


def _logprobs_of(request: Fields) -> int | None:
    top: int = request.scalar("top_logprobs", int, 0)
    if not 0 <= top <= MOST_LOGPROBS:
        raise wrong("top_logprobs", f"from 0 to {MOST_LOGPROBS}")
    return top if request.scalar("logprobs", bool) else None
