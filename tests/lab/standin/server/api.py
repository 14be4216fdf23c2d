"""The endpoints. Each takes the request's JSON and returns a document, plain text or a stream of events."""

import json
import math
import re
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path

import build
import language
from build import FAULTS, IK
from engine import Engine, RequestError, Result, Slot, compute
from saving import Saving


class Api:
    def __init__(self, engine: Engine, options: dict[str, str]) -> None:
        self.engine = engine
        self.options = options
        self.alias = options.get("--alias", engine.model if IK else Path(engine.model).name)
        self.last_system: list[dict] = []
        self.routes = {
            "GET /": self.chat_page,
            "GET /health": self.health,
            "GET /props": self.props,
            "GET /slots": self.slots,
            "GET /metrics": self.metrics,
            "GET /v1/models": self.models,
            "POST /tokenize": self.tokenize,
            "POST /apply-template": self.apply_template,
            "POST /completion": self.completion,
            "POST /v1/chat/completions": self.chat,
            "POST /v1/embeddings": self.embeddings,
            "POST /v1/rerank": self.rerank,
            "POST /spoil": self.spoil,
        }
        saving = Saving(engine, options.get("--slot-save-path"))
        self.routes["GET /list"] = saving.listed
        for slot, action in product(engine.slots, ("save", "restore", "erase")):
            self.routes[f"POST /slots/{slot.id}?action={action}"] = partial(saving.act, slot.id, action)

    def _work_in_silence(self) -> None:
        """As ik_llama.cpp does through a long prompt, for as long as a test keeps this file."""
        while Path(f"{self.engine.model}.deaf").exists():
            compute(0.01)
            time.sleep(0.05)  # a sixth of a core shows as work, and spares the other tests

    def _refuse_if_asked(self) -> None:
        """A test says beside the model how many completions the server on a port is to refuse."""
        left = Path(f"{self.engine.model}.refusals-{self.options.get('--port')}")
        if left.exists() and (count := int(left.read_text())):
            left.write_text(str(count - 1))
            raise RequestError(503, "the server is unavailable")

    def spoil(self, _: dict) -> dict:
        """For tests only: fail every completion from now on, as a server does that has lost its GPU."""
        self.engine.answers_left = 0
        return {}

    def health(self, _: dict) -> dict:
        self._work_in_silence()
        if not IK:
            return {"status": "ok"}
        busy = self._count_busy()
        idle = len(self.engine.slots) - busy
        return {"status": "ok" if idle else "no slot available", "slots_idle": idle, "slots_processing": busy}

    def chat_page(self, _: dict) -> str:
        if FAULTS.no_chat_page:
            raise RequestError(404, "File Not Found")
        return "<html></html>"

    def apply_template(self, request: dict) -> dict:
        return {"prompt": _rendered(request["messages"])}

    def props(self, _: dict) -> dict:
        return {
            "model_path": self.engine.model,
            "total_slots": len(self.engine.slots),
            "default_generation_settings": {"n_ctx": self.engine.slot_context},
        } | ({"n_ctx": self.engine.context} if IK else {"build_info": f"b{build.NUMBER}-{build.COMMIT}"})

    def slots(self, _: dict) -> list[dict]:
        self._work_in_silence()
        if "--no-slots" in self.options:
            raise RequestError(501, "the slots endpoint is switched off")
        next(self.engine.task_ids)  # as on the real servers, looking is a task too
        return [{"id": slot.id, "n_ctx": self.engine.slot_context} | _state(slot) for slot in self.engine.slots]

    def metrics(self, _: dict) -> str:
        if "--metrics" not in self.options:
            raise RequestError(501, "the metrics endpoint needs --metrics")
        values = {**self.engine.counters, "requests_processing": self._count_busy()}
        return "".join(f"# HELP llamacpp:{name} {name}\nllamacpp:{name} {n}\n" for name, n in values.items())

    def models(self, _: dict) -> dict:
        return {"object": "list", "data": [{"id": self.alias, "object": "model"}]}

    def tokenize(self, request: dict) -> dict:
        return {"tokens": language.encode(request.get("content", ""))}

    def embeddings(self, request: dict) -> dict:
        texts = [request["input"]] if isinstance(request["input"], str) else request["input"]
        usage = self._encode("--embeddings", texts)
        return {"data": [{"index": n, "embedding": _vector(text)} for n, text in enumerate(texts)], "usage": usage}

    def rerank(self, request: dict) -> dict:
        usage, query = self._encode("--reranking", request["documents"]), _vector(request["query"])
        scores = [sum(a * b for a, b in zip(query, _vector(text), strict=True)) for text in request["documents"]]
        return {"results": [{"index": n, "relevance_score": score} for n, score in enumerate(scores)], "usage": usage}

    def _encode(self, flag: str, texts: list[str]) -> dict:
        if flag not in self.options:
            raise RequestError(501, f"start the server with {flag}")
        if any(len(language.split(text)) > int(self.options.get("--ubatch-size", 512)) for text in texts):
            raise RequestError(500, "input is too large to process. increase the physical batch size")
        prompt = language.split(" ".join(texts))
        return {"prompt_tokens": self.engine.generate(prompt, "", 1, {"cache_prompt": False}).prompt_tokens}

    def completion(self, request: dict) -> dict | Iterator[str]:
        self._refuse_if_asked()
        given = request["prompt"]
        prompt = language.split(given) if isinstance(given, str) else language.decode(given)
        limit = request.get("n_predict", -1)
        text = "".join(prompt)
        answer = language.known_answer(text) or language.repetition(text) or (language.SENTENCE if limit < 0 else None)
        result = self.engine.generate(prompt or [""], answer, limit, request)
        reply = {
            "content": "".join(result.pieces),
            "id_slot": result.slot,
            "stop": True,
            "model": self.alias,
            "tokens_predicted": len(result.pieces),
            "tokens_evaluated": result.prompt_tokens,
            "timings": result.timings,
        }
        if request.get("n_probs") and not FAULTS.no_probabilities:
            reply["completion_probabilities"] = [self._probabilities()]
        if IK:
            reply |= {"stopped_eos": not result.hit_limit, "stopped_limit": result.hit_limit}
        else:
            reply |= {"stop_type": "limit" if result.hit_limit else "eos"}
        if not request.get("stream"):
            return reply
        events = [{"content": piece, "stop": False} for piece in result.pieces]
        return map(json.dumps, [*events, reply | {"content": ""}])

    def chat(self, request: dict) -> dict | Iterator[str]:
        if FAULTS.chat_errors:
            raise RequestError(500, "the chat template failed")
        if "image_url" in str(request["messages"]) and "--mmproj" not in self.options:
            raise RequestError(500, "image input is not supported")
        jinja = "--jinja" in self.options if IK else "--no-jinja" not in self.options
        if request.get("tools") and not jinja:
            raise RequestError(500, "tools param requires --jinja flag")
        tool = (
            request["tools"][0]["function"] if request.get("tools") and not (FAULTS.garble or FAULTS.no_tools) else None
        )
        prompt = _rendered(request["messages"])
        limit = request.get("max_tokens", request.get("n_predict", -1))
        live = bool(request.get("stream"))
        thought = self._thought(request)
        said = thought + _answer(_rendered(self._as_understood(request)), tool, request)
        if tool and FAULTS.cut_later_calls and any(each["role"] == "tool" for each in request["messages"]):
            said = said.partition('",')[0]
        result = self.engine.generate(language.split(prompt), said, limit, request, live)
        thought_tokens = 0 if FAULTS.leak else len(language.split(thought))

        finish = "length" if result.hit_limit and not IK else "tool_calls" if tool else "stop"
        if live:
            return self._chat_stream(result, tool, finish, thought_tokens)
        text = "".join(result.pieces[thought_tokens:])
        message = {"role": "assistant"} | (_call(tool, text) if tool else {"content": text})
        if thought_tokens:
            message["reasoning_content"] = "".join(result.pieces[:thought_tokens])
        return {
            "object": "chat.completion",
            "model": self.alias,
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": result.prompt_tokens,
                "completion_tokens": len(result.pieces),
                "total_tokens": result.prompt_tokens + len(result.pieces),
            },
            "timings": result.timings,
        }

    def _as_understood(self, request: dict) -> list[dict]:
        messages = request["messages"]
        if not (FAULTS.stale_system and messages[0]["role"] == "system" and request.get("cache_prompt", True)):
            return messages
        stale, self.last_system = self.last_system, messages[:1]
        return (stale or messages[:1]) + messages[1:]

    def _thought(self, request: dict) -> str:
        """A file beside the model says that it thinks: `always`, or unless it is asked not to."""
        habit = Path(f"{self.engine.model}.thinks")
        if not habit.exists():
            return ""
        by_default = self.options.get("--reasoning") != "off"
        is_wanted = request.get("chat_template_kwargs", {}).get("enable_thinking", by_default)
        if habit.read_text() != "always" and (not is_wanted or request.get("thinking_budget_tokens") == 0):
            return ""
        return f"<think>{language.THOUGHT}</think>" if FAULTS.leak == "tagged" else f"{language.THOUGHT}."

    def _chat_stream(self, result: Result, tool: dict | None, finish: str, thought_tokens: int) -> Iterator[str]:
        def chunk(delta: dict, finish_reason: str | None = None, **extra: object) -> str:
            choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
            return json.dumps({"object": "chat.completion.chunk", "model": self.alias, "choices": choices} | extra)

        yield chunk({"role": "assistant", "content": None})
        if tool:
            yield chunk(_call(tool, ""))
        for number, piece in enumerate(self.engine.decode(result)):
            if number < thought_tokens:
                yield chunk({"reasoning_content": piece})
                continue
            more_arguments = {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]}
            yield chunk(more_arguments if tool else {"content": piece})
        yield chunk({}, finish, timings=result.timings)
        yield "[DONE]"

    def _probabilities(self) -> dict:
        first = (0.6 if self.options.get("--cache-type-k", "f16") == "f16" else 0.5) - FAULTS.skew
        top = list(enumerate([first, 0.9 - first]))
        if IK:
            return {"probs": [{"tok_str": f"t{token}", "prob": share} for token, share in top]}
        return {
            "top_logprobs": [{"id": token, "token": f"t{token}", "logprob": math.log(share)} for token, share in top]
        }

    def _count_busy(self) -> int:
        next(self.engine.task_ids)
        return sum(slot.busy for slot in self.engine.slots)


def _rendered(messages: list[dict]) -> str:
    return "".join(f"{each['role']}: {_text(each.get('content'))}\n" for each in messages)


def _text(content: object) -> str:
    """An image counts as a few tokens: its header and first pixel."""
    return re.sub(r"(;base64,.{80})[^']*", r"\1", str(content))


def _vector(text: str) -> list[float]:
    words = Counter(token % 256 for token in language.encode(f" {text.lower()}"))
    return [1.0 if FAULTS.garble else float(words[number] > 0) for number in range(256)]


def _state(slot: Slot) -> dict:
    next_token = {"n_decoded": slot.decoded}
    if IK:
        prompt = "".join(slot.prompt)
        return {"state": int(slot.busy), "id_task": slot.id_task, "prompt": prompt, "next_token": next_token}
    if slot.id_task < 0:
        return {"is_processing": slot.busy}
    return {
        "is_processing": slot.busy,
        "id_task": slot.id_task,
        "n_prompt_tokens": slot.held,
        "n_prompt_tokens_processed": slot.processed,
        "next_token": [next_token],
    }


def _answer(prompt: str, tool: dict | None, request: dict) -> str:
    if tool:
        return json.dumps(language.conforming(tool.get("parameters", {}), prompt))
    wanted = request.get("response_format", {})
    if wanted.get("type") in ("json_schema", "json_object"):
        return json.dumps(language.conforming(wanted.get("json_schema", wanted).get("schema", {}), prompt))
    return (language.known_answer(prompt) or language.SENTENCE).lstrip()


def _call(tool: dict, arguments: str) -> dict:
    function = {"name": tool["name"], "arguments": arguments}
    return {
        "content": None,
        "tool_calls": [{"index": 0, "id": "call0", "type": "function", "function": function}],
    }
