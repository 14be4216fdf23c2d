"""Saved prompts: a real door in this process before the stand-in, and then a whole host."""

import asyncio
import json
import os
import re
import signal
import stat
import threading
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest
import requests

from llamawright.agent.door import control
from llamawright.agent.door.folder import ROUTES, Folder
from llamawright.agent.door.table import Accepted, Listener, Local, Routes, Saving, digest_of
from llamawright.agent.gate.checks import saved_slot
from llamawright.agent.gate.checks.client import CheckClient
from llamawright.agent.measure.client import Client
from llamawright.agent.spec.door_spec import DoorSpec
from llamawright.agent.store import codec
from llamawright.door.bodies import Body, Outgoing
from llamawright.door.process import Process
from llamawright.door.prompts import cache, files, saving
from llamawright.door.prompts.prefixes import Prefixes
from tests.lab.controller import eventually
from tests.lab.door import ask, pid_of, server_block
from tests.lab.ports import free_port
from tests.lab.test_standin import build

WORDS = 400
SPEED = 5000  # the stand-in's, in tokens a second
KEYS = tuple(Accepted(digest_of(name), name=name) for name in ("voice", "coder", "cron"))


def text(topic, words=WORDS):
    return " ".join(f"{topic}{number}" for number in range(words))


def chat(instruction, *turns):
    roles = ("user", "assistant")
    later = [{"role": roles[number % 2], "content": turn} for number, turn in enumerate(turns)]
    return [{"role": "system", "content": instruction}, *later]


def tokens_read(url, key, messages, model="chat", **fields):
    answer = ask(url, model, key, body={"messages": messages, **fields})
    assert answer.ok, answer.text
    return int(re.search(r'"prompt_n": (\d+)', answer.text)[1])


class House:
    """One server behind a door."""

    def __init__(self, engine, folder, loop):
        self.engine, self.folder, self.loop = engine, Folder(folder), loop
        self.prompts, self.port, self.inner, self.own = folder / "prompts", free_port(), free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        for each in (self.folder.held, self.folder.own, self.prompts / "kept", self.prompts / "a", self.prompts / "b"):
            each.mkdir(parents=True)
        server = Local(
            *("chat", ("chat",), "chat", f"127.0.0.1:{self.inner}", self.own, (), "", False, False, None),
            unloaded_mark=str(folder / "unloaded"),
            slots=1,
            saving=Saving("a", SPEED, 0),
        )
        listeners = (Listener("127.0.0.1", self.port), Listener("127.0.0.1", self.own))
        self.table = Routes("box", DoorSpec(port=self.port), KEYS, (server,), (), listeners)
        self.table = replace(self.table, prompts_folder=str(self.prompts))
        self.running = ExitStack()
        self.door = None

    def start(self, identity="a", *arguments):
        self.running.close()
        folder = self.prompts / identity
        self.running.enter_context(
            self.engine.serve("--slot-save-path", folder, "-c", 8192, *arguments, port=self.inner)
        )

    def restart(self, *arguments):
        control.save_prompts(self.folder, "chat")
        self.start(*arguments)

    def open(self):
        async def start():
            self.door = Process(self.folder, "", {})
            await self.door.start()

        (self.folder.path / ROUTES).write_text(codec.dumps(self.table))
        asyncio.run_coroutine_threadsafe(start(), self.loop).result()

    def close(self):
        async def stop():
            self.door.stop_listening()
            await self.door.door.prompts.close()
            await self.door.door.session.close()

        asyncio.run_coroutine_threadsafe(stop(), self.loop).result()

    def change(self, server=None, **changes):
        self.table = replace(self.table, servers=(replace(self.table.servers[0], **server or {}),))
        self.table = replace(self.table, **changes)
        (self.folder.path / ROUTES).write_text(codec.dumps(self.table))
        assert not control.reload(self.folder).fault

    def read(self, key, *messages, **fields):
        """Return the tokens that the server had to read, once the door has had its idle moment."""
        read = tokens_read(self.url, key, chat(*messages), **fields)
        asyncio.run_coroutine_threadsafe(self._come_to_rest(), self.loop).result(300)
        return read

    async def _come_to_rest(self):
        """A client has its answer before the door has finished with it."""
        while self.door.door.open_requests or self.door.door.prompts._idle_saves:
            await asyncio.sleep(0.005)

    def events(self):
        samples = self.door.door.counts.samples()
        return {each.labels["event"]: each.value for each in samples if "event" in each.labels}

    def kept(self):
        return sorted(
            json.loads(path.read_text())["prompt"]["client"] for path in self.prompts.glob("kept/*/label.json")
        )

    @contextmanager
    def told(self, suffix):
        note = self.engine.model.with_name(f"{self.engine.model.name}.{suffix}")
        note.touch()
        try:
            yield
        finally:
            note.unlink(missing_ok=True)


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    return {name: build(tmp_path_factory.mktemp("standin"), name) for name in ("ik_llama.cpp", "llama.cpp")}


@pytest.fixture
def house(request, engines, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(cache, "LEAST_GAIN", 0.03)  # so that short prompts are worth saving
    monkeypatch.setattr(saving, "SECONDS_UNTIL_IDLE", 0.01)
    monkeypatch.setattr(saving, "SECONDS_BETWEEN_ROUNDS", 0.1)
    monkeypatch.setattr(files, "LEFT_FREE", 0)
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    house = House(engines[getattr(request, "param", "ik_llama.cpp")], tmp_path_factory.mktemp("d"), loop)
    try:
        with house.running:
            house.start()
            house.open()
            yield house
            house.close()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


in_one_worker = pytest.mark.xdist_group("saved-prompts")  # or each would build its own engines


def prefixes(messages, **fields):
    data = bytearray(json.dumps({"messages": messages, **fields}).encode())
    return Prefixes.of(Outgoing("/v1/chat/completions", Body.parse(data, "")))


def test_prompts_are_compared_within_a_message_and_by_their_tools():
    one = prefixes(chat(text("rule") + " It is noon.", "Why?"), temperature=1)
    assert prefixes(chat(text("rule") + " It is night.", "How?")).share_of(one) > 0.95
    assert prefixes(chat(text("rule"), "Why?"), tools=[{"name": "x"}]).share_of(one) == 0
    assert prefixes(chat(text("rule") + " It is noon.", "Why?", "So.", "Oh.")).continues(one)
    assert not prefixes(chat(text("rule") + " It is noon.", "Why not?")).continues(one)
    assert len(prefixes(chat("x" * (4 << 20))).digests) < 1000


@in_one_worker
@pytest.mark.parametrize("house", ["ik_llama.cpp", "llama.cpp"], indirect=True)
def test_clients_take_turns_in_one_slot_and_an_instruction_is_written_once(house):
    for number in range(3):
        for key in ("voice", "cron"):
            read = house.read(key, text(key), text(f"q{number}x", 200 if key == "cron" else 5), stream=True)
            assert (read > WORDS) == (number == 0)
    assert house.events() == {"saved": 2, "restored": 4}
    assert house.read("coder", text("voice"), "Hi") > WORDS  # another key's file is not for it
    assert house.read("cron", text("cron"), "Hi", cache_prompt=False) > WORDS and house.events()["restored"] == 4
    assert not any((house.prompts / "a").iterdir())

    ask(f"http://127.0.0.1:{house.inner}")  # as the agent's own requests do
    assert house.read("cron", text("cron"), "Hi") < 10
    house.start()  # after a crash
    assert house.read("cron", text("cron"), "Hello") < 10


@in_one_worker
def test_a_conversation_is_written_each_quarter_that_it_grows_and_before_a_stop_or_an_upgrade(house):
    turns = [text("first")]
    for number in range(5):
        turns += ["Done.", text(f"step{number}x", 200)]
        house.read("coder", text("rule"), *turns)
    assert house.events() == {"saved": 2} and house.kept() == ["coder"]
    house.restart()
    turns += ["Done.", text("last", 200)]
    assert house.read("coder", text("rule"), *turns) < 220
    house.close()
    house.open()
    house.start()
    assert house.read("coder", text("rule"), *turns, "Done.", "Thanks.") < 20


@in_one_worker
def test_the_first_turn_of_a_client_that_holds_conversations_is_written_before_a_stop(house):
    house.change({"saving": Saving("a", 500, 0)})
    rules = text("rule", 2 * WORDS)
    for topic in ("old", "new"):
        house.read("coder", rules, text(topic, 200))
        house.restart()
        read = house.read("coder", rules, text(topic, 200), "Done.", text(f"{topic}er", 200))
        house.restart()
    assert 200 < read < 220


@in_one_worker
def test_a_question_that_is_asked_twice_is_no_reason_to_write_its_instruction_again(house):
    house.change({"saving": Saving("a", 20, 0)})  # so slow that even the question seems dear
    for question in ("Hi", text("why", 10), text("why", 10), "Hi"):
        house.read("voice", text("voice", 1000), question)
    house.restart()
    assert house.events() == {"saved": 1}


@in_one_worker
def test_prompts_that_never_come_again_are_soon_not_written(house):
    for number in range(6):
        house.read("cron", text(f"letter{number}x"))
    assert house.events() == {"saved": cache.MOST_GUESSES}
    house.read("cron", text("letter5x"), "Again")
    assert house.events() == {"saved": cache.MOST_GUESSES + 1}


@in_one_worker
def test_the_engines_own_cache_is_relied_on_until_it_has_failed(house):
    house.change({"saving": Saving("a", SPEED, 1 << 30)})  # which the stand-in does not have
    reads = [house.read(key, text(key), f"Question {number}") for number in range(4) for key in ("voice", "cron")]
    assert [read > WORDS for read in reads] == [True] * (2 + cache.MOST_MISSES) + [False] * 3


@in_one_worker
@pytest.mark.parametrize(("keys", "moves"), [(("voice", "cron"), 1), (("voice", "voice"), 0)])
def test_a_large_prompt_leaves_the_slot_in_a_pause_if_another_usually_follows(house, monkeypatch, keys, moves):
    monkeypatch.setattr(cache, "SMALLEST_TO_MOVE", 2000)
    house.change({"saving": Saving("a", SPEED, 1 << 30)})
    for number, key in enumerate([*keys, *keys, "voice"]):
        assert "moved to memory" not in house.events()
        house.read(key, text(key, WORDS if key == "voice" else 3), f"Question {number}")
    assert house.events().get("moved to memory", 0) == moves
    house.restart()
    assert house.read("voice", text("voice"), "Why?") < 10


@in_one_worker
@pytest.mark.parametrize("house", ["llama.cpp"], indirect=True)
def test_each_of_several_slots_is_saved_for_its_own_client(house):
    house.start("a", "-np", 4)
    house.change({"slots": 4})
    house.read("voice", text("voice"), "Hi", id_slot=2)
    house.read("cron", text("cron", 2 * WORDS), "Hi", id_slot=1)
    house.restart("a", "-np", 4)
    assert house.read("cron", text("cron", 2 * WORDS), "Why?") < 10 > house.read("voice", text("voice"), "Why?")


@in_one_worker
def test_restores_that_do_not_pay_are_given_up(house):
    with house.told("slides"):
        for number in range(6):
            assert house.read("voice", text("voice"), f"Question {number}") > WORDS
            ask(f"http://127.0.0.1:{house.inner}")
    assert house.events() == {"saved": cache.MOST_MISSES, "missed": cache.MOST_MISSES} and house.kept() == []


@in_one_worker
@pytest.mark.parametrize("house", ["ik_llama.cpp", "llama.cpp"], indirect=True)
def test_a_failed_save_a_damaged_file_and_another_builds_cost_no_request(house):
    with house.told("disk-full"):
        house.read("voice", text("voice"), "Hi")
    assert house.events() == {"not saved": 1} and not any(house.prompts.glob("*/*"))
    house.restart()
    house.read("voice", text("voice"), "Hi")
    house.restart()
    os.truncate(next(house.prompts.glob("kept/*/slot")), 10)
    assert house.read("voice", text("voice"), "Hi") > WORDS and house.kept() == ["voice"]
    house.restart("b")  # while the door's table is behind
    assert house.read("voice", text("voice"), "Hi") > WORDS and "restored" not in house.events()


@in_one_worker
def test_a_save_or_a_restore_that_is_never_answered_keeps_nobody_waiting(house):
    with house.told("loses-an-answer"):
        house.read("voice", text("voice"), "Hi")
    house.restart()
    with house.told("loses-an-answer"):
        assert house.read("voice", text("voice"), "Why?") < 10
    assert house.events() == {"saved": 1, "restored": 1}


@in_one_worker
def test_files_go_with_their_key_their_age_the_space_and_the_setting(house, monkeypatch):
    for key, topic in (("voice", "a"), ("cron", "b"), ("cron", "c"), ("coder", "d"), ("coder", "e")):
        house.read(key, text(topic), "Hi")
    house.change(accepted=KEYS[:1] + KEYS[2:])
    assert house.kept() == ["cron", "cron", "voice"]
    size = sum(path.stat().st_size for path in house.prompts.glob("kept/*/slot*"))
    with monkeypatch.context() as patch:
        patch.setattr(files.shutil, "disk_usage", lambda _: SimpleNamespace(free=size * 0.9))
        eventually(lambda: house.kept() != ["cron", "cron", "voice"])
    assert "voice" in house.kept()  # though it is the oldest
    house.change({"saving": None})
    assert house.kept() == []
    house.change({"saving": Saving("a", SPEED, 0)}, settings=replace(house.table.settings, saved_prompts_for=1))
    house.read("voice", text("f"), "Hi")
    assert house.events()["saved"] == 6
    eventually(lambda: not any(house.prompts.glob("*/*")))


@in_one_worker
def test_no_client_reaches_the_slots_files(house):
    own = f"http://127.0.0.1:{house.own}"
    house.read("voice", text("voice"), "Hi")
    for url in (house.url, own):
        for method, path in (
            ("GET", "/list"),
            ("GET", "/slots/list"),
            ("POST", "/delete_prompt"),
            ("POST", "/slots/0"),
        ):
            assert requests.request(method, url + path, headers={"x-api-key": "cron"}).status_code == 403
    assert requests.get(f"http://127.0.0.1:{house.inner}/list").json() == []
    house.change({"saving": None, "has_its_own_slot_files": True})
    assert requests.post(f"{own}/slots/0?action=save", json={"filename": "mine"}).ok


@in_one_worker
def test_with_no_room_for_two_builds_the_new_one_reads_the_instructions_once_it_is_idle(house):
    for key, question in (("voice", "Hi"), ("voice", "Why?"), ("cron", "Hi")):
        house.read(key, text(key), question)
    house.restart("b")
    house.change({"saving": Saving("b", SPEED, 0)})
    eventually(lambda: house.kept() == ["voice"] and house.events().get("read again"))
    house.restart("b")
    assert house.read("voice", text("voice"), "How?") < 10


def test_the_gate_sees_a_restore_that_spoils_the_answer_or_saves_no_reading(tmp_path):
    engine = build(tmp_path, garble_when="restored")
    with engine.serve("--slot-save-path", tmp_path) as server:
        client = CheckClient(Client("127.0.0.1", server.port))
        assert saved_slot.answers_as_a_fresh_one(tmp_path, client).grade == "wrong"
        (tmp_path / "model.gguf.slides").touch()
        assert saved_slot.answers_as_a_fresh_one(tmp_path, client).grade == "absent"


@pytest.mark.slow
def test_an_instruction_stays_warm_through_a_hosts_life(local, upstream, url):
    def read(question):
        return tokens_read(url, None, chat(text("rule", 3000), question))

    def kept():
        return list(local.root.glob("run/prompts/kept/*"))

    local.write(door={"max_loaded": 1}, servers={"coder": server_block(local.model)})
    local.write(gate={"tolerance": 60, "side_by_side": True, "skip": ["concurrency", "long-prompt", "tool-call"]})
    local.run("provision")
    assert read("One") > 3000 and "--no-warmup" in local.server()["argv"]
    assert ask(url, "coder").ok and read("After a swap") < 10
    assert stat.S_IMODE(kept()[0].parent.stat().st_mode) == 0o700
    local.run("restart", "--server", "chat")
    assert read("After a restart") < 10

    upstream.commit()
    local.run("rebuild")
    assert read("After an update") < 10

    turns = chat(text("rule", 3000), "Go", "Done.", text("more", 100))
    tokens_read(url, None, turns)
    turns = [*turns, *chat("", "", "Done.", text("most", 1500))[2:]]
    tokens_read(url, None, turns)
    os.kill(pid_of(local, "door"), signal.SIGTERM)  # as a shutdown does, before it stops the servers
    eventually(lambda: any(json.loads(path.read_text())["prompt"]["tokens"] > 4500 for path in labels(local)))

    local.run("gc")
    assert kept() == []


def labels(host):
    return [path for path in host.root.glob("run/prompts/kept/*/label.json") if path.stat().st_size]
