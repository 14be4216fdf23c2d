"""chat, unload and status, on one host with a door. A remote says whatever a test needs a model to say."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from tests.lab.controller import eventually
from tests.lab.door import Elsewhere, ask, give_a_door, server_block
from tests.lab.files import contents_under
from tests.lab.local import local_host

pytestmark = pytest.mark.xdist_group("daily")

FRANCE = "What is the capital of France?"


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    with local_host(tmp_path_factory.mktemp("daily")) as host, Elsewhere() as far:
        far.wake()
        keys = {"owner": {}, "kid": {"models": ["far"]}}
        host.door = give_a_door(host, keys=keys, remotes={"far": {"url": far.url}})
        host.write(
            servers={
                "chat": {"context": 2048, "aliases": ["gpt-4o"], "workload": "door"},
                "embed": server_block(host.model, kind="embedding", pinned=True),
            },
        )
        host.run("provision")
        host.far = far
        host.key = host.run("connect", "--json").json["api_key"]
        yield host


def piped(host, text, *words, expect=0):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as source:
        process = host.start("chat", *words, real=False, stdin=source.stdout)
        source.stdin.write(text.encode())
        source.stdin.close()
        return host.finish(process, expect)


def event(finish_reason=None, **delta):
    return f"data: {json.dumps({'choices': [{'delta': delta, 'finish_reason': finish_reason}]})}\n\n".encode()


def saying(*events):
    def behave(handler):
        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream")
        handler.end_headers()
        handler.wfile.write(b"".join(events))

    return behave


def said_to(far):
    return [message["content"] for message in json.loads(far.posts[-1].body)["messages"]]


def test_one_message_gives_the_answer_alone_and_its_text_is_kept_nowhere(house):
    done = house.run("chat", "--message", f"Zebra7. {FRANCE}")
    assert done.out == "Paris\n" and re.search(r"chat: wrote 1 token, read \d+ tokens at [\d.]+ tokens/s", done.err)
    document = house.run("chat", "--model", "GPT-4o", "--message", "Zebra7", "--max-tokens", 3, "--json").json
    assert (document["answer"], document["finish_reason"]) == ("The small boat", "length")
    assert document["generation_speed"] > 0 and document["first_token_seconds"] > 0
    assert piped(house, FRANCE, "--message", "Zebra7:").out == "Paris\n"
    debugged = house.run("chat", "--message", "Zebra7", "--debug")
    assert "Zebra7" not in debugged.err
    kept = contents_under(house.root, but_for=["builds", "work"]) | contents_under(house.folder / "data")
    assert len(kept) > 10 and [path for path, content in kept.items() if b"Zebra7" in content] == []
    assert house.run("usage", "--json").json["keys"]["owner"]["requests"] >= 4


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["--server", "nope"], "The models are: chat"),
        (["--server", "embed", "--message", "Hi"], "cannot chat"),
        (["--server", "chat", "--key", "kid"], "may not use"),
        (["--message", " "], "empty"),
        (["--json"], "needs --message"),
        (["--message", "word " * 3000], "too long for `chat`"),
    ],
    ids=["unknown", "embedding", "forbidden", "empty", "json", "long"],
)
def test_a_chat_that_cannot_be_says_why(house, words, advice):
    refused = house.run("chat", *words, expect=2)
    assert advice in refused.err


def test_a_model_cannot_control_the_terminal_and_its_thinking_is_no_part_of_the_answer(house):
    pieces = ("a\x1b", "]52;c;eA==\x07\x9b2J\r", "[red]\n\tb\ud800")
    house.far.behave = saying(
        event(reasoning_content="Hm\x1b[2J"), *(event(content=each) for each in pieces), event("stop")
    )
    done = house.run("chat", "--key", "kid", "--message", "Hi")
    assert done.out == "a]52;c;eA==2J[red]\n\tb?\n" and "Hm[2J" in done.err and "\x1b" not in done.err


def test_an_answer_that_breaks_off_is_a_failure(house):
    house.far.behave = saying(event(content="Half"))
    done = house.run("chat", "--server", "far", "--message", "Hi", expect=1)
    assert done.out == "Half\n" and "broke off" in done.err
    house.far.behave = saying(b'data: {"error": {"message": "Out of memory."}}\n\n')
    assert "Out of memory." in house.run("chat", "--server", "far", "--message", "Hi", expect=1).err


def test_piped_lines_are_a_conversation_which_drops_old_turns_when_it_is_full(house):
    house.far.behave = saying(event(content="Yes."), event("stop"))
    script = 'forgotten\n/clear\none\n\n"""two\n/bye"""\n/bye\nnever sent\n'
    assert piped(house, script, "--server", "far", "--system", "Be brief.").out == "Yes.\n" * 3
    assert said_to(house.far) == ["Be brief.", "one", "Yes.", "two\n/bye"]

    done = piped(house, f"{FRANCE} {'word ' * 1200}\nThe capital of Italy? {'word ' * 1200}\n")
    assert done.out == "Paris\nRome\n" and "oldest turns" in done.err


@contextmanager
def in_a_terminal(host, *words):
    """Yield the process, and a function that waits for some output and then types."""
    ours, theirs = pty.openpty()
    command = [*host.command, "chat", "--host", host.name, *words]
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen(command, cwd=host.folder, env=host.environment | {"HOME": str(host.folder)}, **ends)
    os.close(theirs)

    def after(expected, typed=""):
        shown = b""
        while expected.encode() not in shown:
            assert select.select([ours], [], [], 120)[0], shown
            shown += os.read(ours, 1)
        os.write(ours, typed.encode())

    try:
        yield process, after
    finally:
        process.kill()
        process.wait()
        os.close(ours)


def test_ctrl_c_stops_the_answer_at_the_server_and_the_conversation_goes_on(house):
    was_hung_up_on = threading.Event()

    def one_word_and_then_silence(handler):
        saying(event(content="Once"))(handler)
        handler.connection.settimeout(120)
        if not handler.connection.recv(1):
            was_hung_up_on.set()

    house.far.behave = one_word_and_then_silence
    with in_a_terminal(house, "--server", "far") as (process, after):
        after(">>> ", "A story\n")
        after("Once")  # so it is streamed
        process.send_signal(signal.SIGINT)
        assert was_hung_up_on.wait(60)
        house.far.behave = lambda handler: handler.answer(400, {"error": {"message": "Not that."}})
        after(">>> ", "Refused\n")
        after("Not that.")
        house.far.behave = saying(event(content="The end."), event("stop"))
        after(">>> ", "Shorter\n")
        after("The end.")
        after(">>> ", "\x04")
        assert process.wait(60) == 0
    assert said_to(house.far) == ["A story", "Once", "Shorter"]
    assert not list(house.folder.glob(".*history*"))


def test_unload_frees_the_memory_that_status_shows_until_the_next_request(house):
    before = house.status()
    assert set(before["memory"]["ram"]) == {"chat", "embed"} and before["memory"]["ram"]["chat"] > 1 << 20
    assert "would unload `chat`" in house.run("unload", "--server", "chat", "--dry").err
    assert "pinned" in house.run("unload", "--server", "embed", expect=1).err

    done = house.run("unload", "--json")
    assert done.json["changes"] == ["unload `chat` until its next request"] and "pinned" in done.err
    assert house.server_pids() == [before["servers"]["embed"]["pid"]]
    shown = house.run("status").out
    assert re.search(rf"box/chat +unloaded +- .* {house.door} *\n", shown)
    assert re.search(r"box/embed +healthy +\d+ MiB", shown) and "its servers use" in shown
    assert house.run("unload", "--server", "chat", "--json").json["changes"] == []

    assert ask(house.door, key=house.key).ok and len(house.server_pids()) == 2


def test_connect_tells_what_each_name_is_and_its_scripts_run(house):
    found = house.run("connect", "--json").json
    details = found["model_details"]
    assert (details["chat"]["traits"]["context"], details["gpt-4o"]["same_as"]) == (2048, "chat")
    assert "tools" in details["chat"]["traits"]["abilities"] and details["far"]["traits"]["context"] is None
    assert list(house.run("connect", "--key", "kid", "--json").json["model_details"]) == ["far"]

    of_embed = house.run("connect", "--server", "embed", "--json").json["clients"]
    scripts = [found["clients"]["The openai library"], found["clients"]["The ollama library"], *of_embed.values()]
    done = subprocess.run([sys.executable], input="\n".join(scripts), capture_output=True, text=True)
    assert done.stdout.startswith("Paris\nParis\n[0.0, "), done.stderr


def test_a_plan_for_one_server_leaves_the_door_alone(house):
    original = house.file.read_text()
    try:
        house.file.write_text(original.replace("context: 2048", "context: 32768"))
        planned = house.run("plan")
    finally:
        house.file.write_text(original)
    said = " ".join(planned.err.split())
    assert "new version of `chat`" in said and "door" not in said and "`embed`" not in said
    assert "llama.cpp caps each request at 8192" in said
    assert "\ninvoke provision --host box does this" in planned.out


def test_with_no_door_chat_works_and_unload_says_what_to_do(serving):
    assert serving.run("chat", "--message", FRANCE).out == "Paris\n"
    assert "Add a `door` block" in serving.run("unload", expect=1).err and serving.server_pids()

    history = serving.root / "history.jsonl"
    crash = {"action": "watch", "reasons": [], "alert": "crashed", "headline": "`chat` crashed"}
    crash["outcomes"] = [{"server": "chat", "verdict": "failed"}]
    with history.open("a") as file:
        file.writelines(json.dumps(crash | {"at": time.time() - hours * 3600}) + "\n" for hours in (30, 5, 4))
    assert re.search(r"`chat` crashed at [\d-]+ \d\d:\d\d, the last of 2 alerts", serving.run("status").out)

    serving.run("stop")
    eventually(lambda: not serving.server_pids())
    assert "is stopped" in serving.run("chat", "--message", FRANCE, expect=1).err
    assert f"cron lines for {serving.root}/agent.pyz" in serving.run("destroy", "--yes").err
