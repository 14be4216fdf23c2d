"""What the product relies on an engine to do. The stand-in and both real engines take the same tests."""

import json
import os
import platform
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests

from llamawright.agent.door.usage import Request
from llamawright.agent.gate.checks import divergence, saved_slot
from llamawright.agent.gate.checks.client import CheckClient
from llamawright.agent.measure import texts
from llamawright.agent.measure.client import Client
from llamawright.agent.measure.profiles import chat_request
from llamawright.agent.measure.stopwatch import Endpoint
from llamawright.agent.measure.work import Question
from llamawright.agent.servers import serving
from llamawright.agent.spec import ServerSpec
from llamawright.agent.system.ports import listening_ports
from llamawright.agent.watch.probe import TokenProbe
from llamawright.door.prompts.prefixes import Prefixes, Prompt
from llamawright.door.prompts.slots import Slot
from llamawright.door.usage import Meter
from tests.lab.ports import free_port
from tests.lab.under_test import FRANCE, KEY, PATIENCE, wait_until

STORY = "Once upon a time there was a little girl who lived in a small village by the"
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 20}, "large": {"type": "boolean"}},
    "required": ["city", "large"],
    "additionalProperties": False,
}


class EngineContract:
    """Subclass this, and supply an `engine` fixture of class scope or wider that gives an EngineUnderTest."""

    @pytest.fixture(scope="class")
    @classmethod
    def server(cls, engine, tmp_path_factory):
        """Shared between tests, so none may send it `ignore_eos`."""
        keys = tmp_path_factory.mktemp("keys") / "keys"
        keys.write_text(f"another-key\n{KEY}\n")
        with engine.serve("--api-key-file", keys, "--alias", "tiny", "--metrics", "--jinja") as server:
            yield server

    def test_a_streamed_answer_is_counted_and_a_shared_start_is_read_once(self, server):
        endpoint = Endpoint.of(Client("127.0.0.1", server.port, KEY))
        first, second = (endpoint.time(Question(chat_request(f"Go on. {end}", 5, STORY))) for end in ("One", "Two"))
        assert (second.tokens, second.cut) == (5, True) and 0 < second.first < second.total
        assert 0 < second.prompt_tokens < first.prompt_tokens / 2
        assert endpoint.models() == ["tiny"]

    def test_a_quantised_cache_moves_the_probabilities(self, engine, server):
        exact = divergence.read(CheckClient(Client("127.0.0.1", server.port, KEY)))
        with engine.serve("-fa", "on", "-ctk", "q8_0", "-ctv", "q8_0") as lossy:
            rounded = divergence.read(CheckClient(Client("127.0.0.1", lossy.port)), like=exact)
        assert exact.distance_to(exact) == 0 < exact.distance_to(rounded) < 0.1

    def test_a_saved_slot_serves_a_new_process_and_the_door_can_follow_it(self, engine, tmp_path):
        request = {"messages": [{"role": "user", "content": STORY}], "max_tokens": 4, "temperature": 0}
        patience = 2 if engine.is_ik else PATIENCE

        def act(server, action, file):
            for _ in range(60):
                with suppress(requests.Timeout):  # ik may lose the answer
                    return server.call(f"/slots/0?action={action}", {"filename": file}, timeout=patience)
            raise AssertionError("it never answered")

        def streamed(server):
            meter, record = Meter(), Request(0, outcome="answered")
            meter.see(server.call("/v1/chat/completions", request | {"stream": True}).content)
            meter.fill_in(record, None)
            return record

        with engine.serve("--slot-save-path", tmp_path, "--threads-http", 40) as server:
            check_client = CheckClient(Client("127.0.0.1", server.port))
            assert saved_slot.answers_as_a_fresh_one(tmp_path, check_client).grade == "right"
            assert not any(tmp_path.iterdir())
            cold = streamed(server)
            prompt = Prompt("", "", Prefixes((), 0, 0), cold.prompt_tokens, cold.answer_tokens)
            assert Slot.of(server.ask("/slots")[0]).could_hold(prompt)
            saved = act(server, "save", "one").json()
            assert saved["n_saved"] in (prompt.held_tokens - 1, prompt.held_tokens)
            sizes = [path.stat().st_size for path in tmp_path.iterdir() if path.suffix != ".json"]
            assert saved["n_written"] == sum(sizes)
            assert (STORY in server.call("/list").text) == engine.is_ik  # why the folder is kept empty
        with engine.serve("--slot-save-path", tmp_path, "--threads-http", 40) as server:
            with suppress(*[requests.Timeout] * engine.is_ik):  # which mostly loses so quick an answer
                assert server.call("/slots/0?action=restore", {"filename": "none"}, timeout=patience).status_code == 400
            assert act(server, "restore", "one").ok
            warm = streamed(server)
            assert warm.prompt_tokens == cold.prompt_tokens <= warm.cached_tokens + 2

    def test_version_goes_to_stderr(self, engine):
        result = engine.run("--version")
        assert result.returncode == 0
        assert re.search(r"^version: .*\d+.*\)$", result.stderr, re.MULTILINE)

    @pytest.mark.parametrize(
        ("arguments", "mainline_status", "ik_status"),
        [
            ("--top-k 40 -fa on -ctk q8_0 --version", 0, 0),
            ("--version --no-such-flag", 0, 0),
            ("--no-such-flag --version", 1, 1),
            ("--top-k=40 --version", 1, 1),
            ("-fa --version", 1, 1),
            ("-rtr --version", 1, 0),
            ("--mlock --no-mmap --version", 1, 0),
            ("--load-mode mmap+mlock --version", 0, 1),
            ("--no-webui --version", 0, 1),
            ("--help", 0, 1),
        ],
    )
    def test_flags_are_read_left_to_right(self, engine, arguments, mainline_status, ik_status):
        assert engine.run(*arguments.split()).returncode == (ik_status if engine.is_ik else mainline_status)

    def test_an_unknown_flag_is_named(self, engine):
        assert "argument: --no-such-flag" in engine.run("--no-such-flag").stderr

    def test_features_are_reported_even_with_no_model(self, engine, tmp_path):
        arguments = ["-m", tmp_path / "absent.gguf", "--port", free_port()]
        quiet, verbose = engine.run(*arguments), engine.run(*arguments, "--verbosity", 4)
        report = rf"system_info.* {'AVX2' if platform.machine() == 'x86_64' else 'NEON'} = 1 \|"
        assert {quiet.returncode, verbose.returncode} <= engine.failures
        assert re.search(report, verbose.stdout if engine.is_ik else verbose.stderr)
        assert bool(re.search(report, quiet.stdout + quiet.stderr)) == engine.is_ik

    def test_a_file_that_is_not_gguf_is_refused(self, engine, tmp_path):
        (tmp_path / "page.gguf").write_text("<html>Not found</html>" * 100)
        assert engine.run("-m", tmp_path / "page.gguf", "--port", free_port()).returncode in engine.failures

    def test_a_model_that_is_cut_short_is_refused(self, engine, tmp_path):
        whole = engine.model.read_bytes()
        (tmp_path / "half.gguf").write_bytes(whole[: len(whole) // 2])
        refused = engine.run("-m", tmp_path / "half.gguf", "--port", free_port())
        assert refused.returncode in engine.failures
        assert "corrupted or incomplete" in refused.stdout + refused.stderr

    def test_it_serves_with_a_log_that_cannot_be_written(self, engine):
        with Path("/dev/full").open("w") as full, engine.serve(log=full) as server:
            assert server.complete(STORY, 2)["timings"]["predicted_n"] == 2

    def test_health_needs_no_key(self, server):
        assert server.call("/health", key=None).json()["status"] == "ok"

    @pytest.mark.parametrize(("key", "status"), [(None, 401), ("wrong", 401), ("another-key", 200)])
    def test_each_line_of_the_key_file_is_a_key(self, server, key, status):
        assert server.call("/completion", {"prompt": STORY, "n_predict": 1}, key=key).status_code == status
        assert server.call("/slots", key=key).status_code == status

    def test_it_says_what_it_serves(self, engine, server):
        props = server.ask("/props")
        assert (props["model_path"], props["total_slots"]) == (str(engine.model), 1)
        assert (props if engine.is_ik else props["default_generation_settings"])["n_ctx"] == 2048
        assert ("build_info" in props) != engine.is_ik
        assert server.ask("/v1/models")["data"][0]["id"] == "tiny"

    def test_a_prompt_of_token_ids_is_timed(self, engine, server):
        tokens = server.ask("/tokenize", {"content": STORY})["tokens"]
        reply = server.complete(tokens, 8)
        timings = reply["timings"]
        assert (reply["id_slot"], timings["prompt_n"], timings["predicted_n"]) == (0, len(tokens), 8)
        assert timings["prompt_per_second"] == pytest.approx(1000 * len(tokens) / timings["prompt_ms"])
        counted = 8 if engine.is_ik else 7
        assert timings["predicted_per_second"] == pytest.approx(1000 * counted / timings["predicted_ms"])

    def test_a_repeated_prompt_is_cached_unless_told_not_to_be(self, server):
        first, cached, again = (server.complete(STORY, 2, cache_prompt=on) for on in (False, True, False))
        assert cached["timings"]["prompt_n"] < first["timings"]["prompt_n"] == again["timings"]["prompt_n"]

    @pytest.mark.parametrize(("prompt", "answer"), [("1, 2, 3, 4,", "5, 6"), ("Monday, Tuesday,", "Wednesday")])
    def test_it_continues_a_sequence(self, server, prompt, answer):
        assert answer in server.complete(prompt, 8)["content"]

    def test_chat_stops_at_the_end_of_the_turn_or_the_limit(self, engine, server):
        choice = server.chat()
        assert "Paris" in choice["message"]["content"]
        assert choice["finish_reason"] == "stop" and choice["tokens"] < 48
        story = [{"role": "user", "content": "Tell me a story."}]
        cut = server.chat(messages=story, max_tokens=3)
        assert (cut["tokens"], cut["finish_reason"]) == (3, "stop" if engine.is_ik else "length")

    def test_chat_streams(self, server):
        body = {"messages": FRANCE, "max_tokens": 48, "temperature": 0, "stream": True}
        *events, last = re.findall(r"^data: (.*)$", server.call("/v1/chat/completions", body).text, re.MULTILINE)
        choices = [choice for event in events for choice in json.loads(event)["choices"]]
        assert "Paris" in "".join(choice["delta"].get("content") or "" for choice in choices)
        assert (choices[-1]["finish_reason"], last) == ("stop", "[DONE]")

    def test_chat_follows_a_json_schema(self, server):
        wanted = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
        answer = json.loads(server.chat(response_format=wanted, max_tokens=96)["message"]["content"])
        assert {name: type(value) for name, value in answer.items()} == {"city": str, "large": bool}

    def test_slots_and_metrics_show_that_a_request_came_and_went(self, server):
        def observe():
            predicted = re.search(r"^llamacpp:tokens_predicted_total (\d+)", server.call("/metrics").text, re.M)
            return server.ask("/slots")[0].get("id_task"), int(predicted[1])

        task, tokens = observe()
        assert observe() == (task, tokens)
        server.complete(STORY, 4)
        wait_until(lambda: observe()[1] == tokens + 4)
        assert observe()[0] != task

    def test_slots_count_the_tokens_of_a_request_as_it_goes_on(self, engine):
        def slot():
            return server.ask("/slots")[0]

        def decoded():
            next_token = slot()["next_token"]
            (counts,) = [next_token] if engine.is_ik else next_token
            return counts["n_decoded"]

        with engine.serve("-c", 8192) as server:
            assert ("next_token" in slot()) == engine.is_ik
            prompt = server.ask("/tokenize", {"content": STORY})["tokens"]
            with server.left_open({"prompt": prompt, "n_predict": 8000, "ignore_eos": True}):
                wait_until(lambda: "next_token" in slot() and decoded())
                first, count = slot(), decoded()
                wait_until(lambda: decoded() > count + 1)  # A token joins the prompt one step after it is drawn.
                later = slot()
        assert later["id_task"] == first["id_task"]
        if engine.is_ik:
            assert not {"n_prompt_tokens", "n_prompt_tokens_processed"} & set(later)
        else:
            assert later["n_prompt_tokens"] > first["n_prompt_tokens"] >= len(prompt)
            assert later["n_prompt_tokens_processed"] == len(prompt)

    def test_a_server_that_reads_a_long_prompt_is_not_taken_for_idle(self, engine):
        with engine.serve("-c", 4096, "-b", 512, "--metrics") as server, ThreadPoolExecutor() as pool:
            client = Client("127.0.0.1", server.port)
            reading = pool.submit(server.complete, texts.filler(1600), 2)
            wait_until(lambda: reading.done() or client.activity().busy)
            wait_until(lambda: not client.activity().busy)
            assert not re.search(r"^llamacpp:prompt_tokens_total 0$", server.call("/metrics").text, re.M)

    def test_the_template_is_rendered_on_request(self, server):
        framed = CheckClient(Client("127.0.0.1", server.port, KEY)).framed("Count.", "1, 2")
        assert re.search(r"user\W+Count\..*assistant\W+1, 2$", framed, re.DOTALL)

    def test_only_ik_goes_on_showing_the_count_of_a_request_that_has_ended(self, engine, server):
        server.complete(STORY, 4)
        next_token = server.ask("/slots")[0]["next_token"]
        (counts,) = [next_token] if engine.is_ik else next_token
        assert counts["n_decoded"] == (4 if engine.is_ik else 0)

    def test_only_llama_cpp_counts_a_prompt_as_it_reads_it(self, engine, server):
        if engine.is_ik:
            server.complete(STORY, 1)
            assert "n_prompt_tokens_processed" not in server.ask("/slots")[0]
            return
        with engine.serve("-c", 8192, "-b", 32) as server:
            prompt = server.ask("/tokenize", {"content": STORY * 400})["tokens"]
            counts = set()

            def has_moved():
                counts.add(server.ask("/slots")[0].get("n_prompt_tokens_processed", 0))
                return len(counts - {0, len(prompt)}) > 1

            with server.left_open({"prompt": prompt, "n_predict": 1}):
                wait_until(has_moved)

    def test_a_request_takes_the_slot_that_it_names_and_leaves_the_others_cache(self, engine):
        with engine.serve("-np", 2) as server:
            first = server.complete(STORY * 4, 1, id_slot=1, cache_prompt=True)
            other = server.complete("Hello", 1, id_slot=0)
            kept = server.ask("/slots")[1]
            again = server.complete(STORY * 4, 1, id_slot=1, cache_prompt=True)
        assert [reply["id_slot"] for reply in (first, other, again)] == [1, 0, 1]
        assert again["timings"]["prompt_n"] < first["timings"]["prompt_n"] / 2
        if engine.is_ik:
            assert kept["prompt"] == STORY * 4
        else:
            assert kept["n_prompt_tokens"] == first["timings"]["prompt_n"]

    def test_ignore_eos_sticks_to_the_slot_only_on_ik(self, engine):
        with engine.serve() as server:
            assert server.complete("1, 2, 3, 4,", 16, ignore_eos=True)["timings"]["predicted_n"] == 16
            assert (server.chat()["tokens"] == 48) == engine.is_ik
            assert server.chat(logit_bias=[])["tokens"] < 48

    def test_sigterm_abandons_an_open_request_but_waits_for_its_client_to_hang_up(self, engine):
        field, idle = ("state", 0) if engine.is_ik else ("is_processing", False)
        with engine.serve("-c", 8192) as server:
            assert server.ask("/slots")[0][field] == idle
            with server.left_open({"prompt": STORY, "n_predict": 8000, "ignore_eos": True}):
                wait_until(lambda: server.ask("/slots")[0][field] != idle)
                assert server.ask("/health")["status"] == ("no slot available" if engine.is_ik else "ok")
                server.process.terminate()
                with pytest.raises(subprocess.TimeoutExpired):
                    server.process.wait(0.5)
            assert server.process.wait(PATIENCE) == 0

    def test_metrics_are_off_unless_asked_for(self, engine):
        with engine.serve() as server:
            assert server.call("/metrics").status_code == 501

    def test_sigterm_when_idle_exits_0(self, engine):
        with engine.serve() as server:
            server.complete(STORY, 1)  # by now the signal handlers are in place
            server.process.terminate()
            assert server.process.wait(PATIENCE) == 0

    def test_a_port_held_by_another_program_is_a_failure(self, engine):
        with socket.create_server(("127.0.0.1", 0)) as other:
            result = engine.run("-m", engine.model, "--port", other.getsockname()[1])
        assert result.returncode in engine.failures
        assert "couldn't bind" in result.stderr

    def test_only_ik_is_kept_out_by_the_closed_connections_of_another_program(self, engine):
        with socket.create_server(("127.0.0.1", 0)) as other, socket.create_connection(other.getsockname()):
            port = other.getsockname()[1]
            other.accept()[0].close()
        with engine.start(port=port) as server:
            wait_until(lambda: server.process.poll() is not None or port in listening_ports())
            assert (server.process.poll() in engine.failures) == engine.is_ik

    def test_only_ik_shares_its_port_with_a_second_copy(self, engine, server):
        with engine.start("--alias", "second", port=server.port) as second:

            def second_answers():
                return server.ask("/v1/models")["data"][0]["id"] == "second"

            wait_until(lambda: second.process.poll() is not None or second_answers())
            assert second.process.poll() == (None if engine.is_ik else 1)


class PromptCacheContract:
    """Likewise, for the cache in memory that only the real engines have."""

    def test_the_watchs_probe_costs_the_only_slot_none_of_its_prompt(self, engine, monkeypatch):
        with engine.serve("-np", 1) as server:
            client = Client("127.0.0.1", server.port)
            monkeypatch.setattr(serving, "client_of", lambda generation: client)
            monkeypatch.setattr(TokenProbe, "_pause", lambda *_: 0)
            generation = SimpleNamespace(settings=ServerSpec(model=()), best_known_speeds={"prompt": 1000})
            first = server.complete(STORY * 8, 1, cache_prompt=True)
            before = client.slots()
            TokenProbe().probe_if_due(None, generation, before, os.getpid())
            assert client.slots()[0].task != before[0].task
            again = server.complete(STORY * 8, 1, cache_prompt=True)
        assert again["timings"]["prompt_n"] < first["timings"]["prompt_n"] / 2
