"""A server that made way for another is loaded again in a pause, if it is usually asked next."""

import asyncio
from dataclasses import replace

import pytest

from llamawright.agent.door.folder import Folder
from llamawright.agent.door.table import Local, Routes
from llamawright.agent.door.usage import Request
from llamawright.agent.spec.door_spec import DoorSpec
from llamawright.door import swap_back
from llamawright.door.dispatch import Dispatcher
from llamawright.door.queue import Ticket
from llamawright.door.servers import STILL_IN_USE
from llamawright.door.swap_back import Run, pause_before_a_return

PAUSE = 0.02  # stands for a second


def runs_with(*pauses):
    """Each is the seconds for which `coder` was idle, and who was then asked."""
    runs, now = [], 0
    for seconds, following in pauses:
        runs += [Run("coder", now, now + 1), Run("pinned", now + 1, now + 1)]
        now += 1 + seconds
        if following != "coder":
            runs.append(Run(following, now, now + 1))
            now += 9
    return [*runs, Run("coder", now, now + 1)]


@pytest.mark.parametrize(
    ("pauses", "wait"),
    [
        ([], None),
        ([(30, "chat")], None),
        ([(30, "chat"), (40, "chat")], STILL_IN_USE),  # a cron job comes between an agent's turns
        ([(30, "chat"), (40, "chat"), (20, "coder")], STILL_IN_USE),
        ([(0.1, "coder")] * 50 + [(30, "chat")] * 2, STILL_IN_USE),  # an agent's tool calls are no pauses
        ([(seconds, "coder") for seconds in range(20, 91, 10)] + [(3600, "chat")] * 2, 80),  # somebody reads, and types
        ([(30, "coder"), (30, "chat")] * 9 + [(31, "coder")], None),
        ([(5, "chat")] * 2 + [(600, "coder")] * 5, None),
    ],
)
def test_it_waits_until_the_displaced_server_has_usually_been_next(pauses, wait):
    assert pause_before_a_return(runs_with(*pauses), "coder", "chat") == wait


class House:
    """A door's dispatcher, with a loader that has room for one server."""

    def __init__(self, folder, names=("chat", "coder", "writer"), **chat):
        marks = {name: folder / name for name in names}
        servers = [Local(n, (n,), "chat", n, None, (), "", False, False, None, str(marks[n]), slots=1) for n in names]
        self.table = Routes("box", DoorSpec(), (), (replace(servers[0], **chat), *servers[1:]), ())
        self.door = Dispatcher(Folder(folder), self.table, None)
        self.door.servers.ask_the_loader = self._load
        self.door.servers.address_if_ready = lambda server: None if marks[server.name].exists() else server.name
        self.marks, self.guesses, self.load_seconds = marks, [], 0
        for mark in list(marks.values())[1:]:
            mark.touch()

    async def _load(self, line):
        _, name, *ahead = line.split()
        self.guesses += [name] * len(ahead)
        await asyncio.sleep(self.load_seconds if ahead else 0)
        for mark in self.marks.values():
            mark.touch()
        self.marks[name].unlink()

    @property
    def loaded(self):
        return [name for name, mark in self.marks.items() if not mark.exists()]

    async def ask(self, *names, then_pause=True):
        for name in names:
            now = asyncio.get_running_loop().time()
            ticket = Ticket("client", "normal", now)
            await self.door.admission(ticket, [self.table.named(name)], True, now, Request(0))
            await asyncio.sleep(0)  # for the end of its load
            self.door.release(ticket)
            if then_pause:
                await pause()

    async def learn(self):
        await self.ask("coder", "chat", "coder", "chat")
        assert self.guesses == []


async def pause():
    for _ in range(3):  # not one sleep, which a stalled machine would end before the door's next step
        await asyncio.sleep(PAUSE)


@pytest.fixture
def play(tmp_path, monkeypatch):
    monkeypatch.setattr(swap_back, "STILL_IN_USE", PAUSE)

    def play(story, **chat):
        async def told():
            house = House(tmp_path, **chat)
            await house.learn()
            await story(house)
            return house.guesses, house.loaded

        return asyncio.run(told())

    return play


def test_it_swaps_back_once_and_not_to_and_fro(play):
    async def story(house):
        await house.ask("coder")
        await pause()

    assert play(story) == (["chat"], ["chat"])


def test_it_takes_the_place_of_one_that_displaced_its_displacer(play):
    async def story(house):
        await house.ask("writer", then_pause=False)
        await house.ask("coder")

    assert play(story) == (["chat"], ["chat"])


def test_a_request_for_the_loaded_server_calls_the_swap_off_until_the_next_pause(play):
    async def story(house):
        house.load_seconds = 60
        await house.ask("coder")
        house.load_seconds = 0
        assert (house.guesses, house.loaded) == (["chat"], ["coder"])
        await house.ask("coder")

    assert play(story) == (["chat", "chat"], ["chat"])


def turn_it_off(house):
    house.door.follow(replace(house.table, settings=DoorSpec(swap_back=False)))


@pytest.mark.parametrize(
    "meanwhile",
    [
        turn_it_off,
        lambda house: house.marks["coder"].touch(),  # its owner wants the memory
        lambda house: house.marks["chat"].write_text("it failed to load"),
    ],
)
def test_it_leaves_well_alone(play, meanwhile):
    async def story(house):
        await house.ask("coder", then_pause=False)
        meanwhile(house)
        await pause()

    assert play(story)[0] == []


def test_a_server_that_has_been_idle_for_its_idle_unload_stays_unloaded(play):
    async def story(house):
        house.door.servers.note_use(house.table.named("chat"))
        await house.ask("coder")

    assert play(story, idle_unload=PAUSE / 2) == ([], ["coder"])


def test_a_server_that_was_unloaded_on_purpose_stays_unloaded(play):
    async def story(house):
        await house.ask("coder", then_pause=False)
        await house.ask("chat", then_pause=False)
        house.marks["chat"].touch()
        await house.ask("coder")

    assert play(story) == ([], ["coder"])
