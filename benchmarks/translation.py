"""What Ollama's API costs at the door, beside the engine called directly. It takes under a minute."""

import argparse
import http.client
import json
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

from benchmarks.common import hand_built_server, started_by_hand
from benchmarks.door import cpu_time_of, pairs, report
from llamawright.agent.spec.traits import Traits
from tests.lab.bare_door import bare_door, server_at

TOKENS = 64
TEXTS = [f"Note {number}: the ferry leaves at dawn, and the market opens soon after." for number in range(1000)]
STORY = [{"role": "user", "content": "Tell a long story about a lighthouse."}]
CHAT_SECONDS = 12
EMBEDDING_SECONDS = 25


def arrivals(port: int, path: str, request: dict) -> list[tuple[float, bytes]]:
    """Return each line of the answer, with the seconds to it from before connecting."""
    body = json.dumps(request)
    began = time.perf_counter()
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as link:
        link.request("POST", path, body, {"Content-Type": "application/json"})
        answer = link.getresponse()
        assert answer.status == 200, answer.read()
        return [(time.perf_counter() - began, line) for line in answer if line.strip()]


def report_tokens(direct: int, door) -> None:
    options = {"temperature": 0, "top_p": 0.9, "min_p": 0}
    chat = {"model": "chat", "messages": STORY, "stream": True}
    requests = {
        direct: ("/v1/chat/completions", chat | options | {"max_tokens": TOKENS}),
        door.port: ("/api/chat", chat | {"options": options | {"num_predict": TOKENS}}),
    }

    def milliseconds_a_token(port: int) -> float:
        lines = arrivals(port, *requests[port])
        assert len(lines) > TOKENS * 0.9 and b'"length"' in b"".join(line for _, line in lines[-3:])
        return 1000 * lines[-1][0] / TOKENS

    milliseconds_a_token(door.port)
    before = cpu_time_of([door.pid])
    found = pairs(CHAT_SECONDS, direct, door.port, milliseconds_a_token)
    work = (cpu_time_of([door.pid]) - before) / 1e6 / TOKENS / len(found)
    added = statistics.median(through - alone for alone, through in found)
    alone = statistics.median(alone for alone, _ in found)
    report(f"a token takes {alone:.2f} ms, and {added:+.2f} ms through /api/chat ({len(found)} pairs of {TOKENS})")
    report(f"the door spends {work:.2f} ms of CPU time on each")


def report_embeddings(direct: int, door) -> None:
    def seconds(port: int, texts: list[str] = TEXTS) -> float:
        path = "/v1/embeddings" if port == direct else "/api/embed"
        ((took, line),) = arrivals(port, path, {"model": "embed", "input": texts})
        assert len(json.loads(line)["data" if port == direct else "embeddings"]) == len(texts)
        return took

    seconds(door.port, TEXTS[:20])
    before = cpu_time_of([door.pid])
    found = pairs(EMBEDDING_SECONDS, direct, door.port, seconds)
    work = (cpu_time_of([door.pid]) - before) / 1e9 / len(found)
    ratio = statistics.median(through / alone for alone, through in found)
    alone = statistics.median(alone for alone, _ in found)
    report(f"{len(TEXTS)} embeddings take {alone:.2f} s, and {ratio:.3f} times that at /api/embed ({len(found)} pairs)")
    report(f"the door spends {work:.3f} s of CPU time on each batch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--embedding", type=Path, required=True, help="an embedding model, such as all-MiniLM-L6-v2")
    parser.add_argument("--server", type=Path, help="a llama-server; if unset, one is compiled once")
    asked = parser.parse_args()
    program = str(asked.server.resolve()) if asked.server else hand_built_server()
    chat_model, embedding_model = str(asked.model.resolve()), str(asked.embedding.resolve())
    with (
        tempfile.TemporaryDirectory() as folder,
        started_by_hand([program, "-m", chat_model, "-c", "2048"]) as chat,
        started_by_hand([program, "-m", embedding_model, "--embeddings"]) as embed,
    ):
        servers = (
            server_at(chat.port, "chat", Traits(context=chat.context(), abilities=("completion",))),
            server_at(embed.port, "embed", Traits(context=embed.context(), abilities=("embedding",))),
        )
        with bare_door(Path(folder), servers) as door:
            report_tokens(chat.port, door)
            report_embeddings(embed.port, door)


if __name__ == "__main__":
    main()
