"""A local host with many servers and keys, and a year behind it. Only its first server meets the gate."""

import json
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import yaml

from llamawright.agent.door import usage
from llamawright.agent.door.folder import Folder
from llamawright.agent.generations.candidate import from_host_file
from llamawright.agent.host import Host
from llamawright.agent.jobs.events import Events
from llamawright.agent.store import codec, history
from llamawright.agent.store.applied import load_setup
from llamawright.agent.store.layout import Layout
from llamawright.agent.store.programs import DOOR, LOADER, service_of
from llamawright.agent.store.state import Server
from llamawright.agent.system.files import remove
from llamawright.agent.watch.process import end_watch
from llamawright.config.document import Document
from llamawright.config.loading import parse_host
from tests.lab.controller import Controller
from tests.lab.door import give_a_door, server_block
from tests.lab.local import LocalHost
from tests.lab.past import write_history
from tests.lab.upstream import tiny_gguf

DAYS = 365
MODELS_A_DAY = 3  # that each key uses
GENERATIONS = 4  # of each server: the one in service, and those kept for a rollback


class LargeHost(LocalHost):
    """One that is in its folder already."""

    def __init__(self, folder: Path) -> None:
        Controller.__init__(self, folder)
        self.root = folder / "root"
        self.model = folder / "model.gguf"
        self.layout = Layout(self.root)
        self.settings = yaml.safe_load(self.file.read_text())
        self.environment["PYTHONDONTWRITEBYTECODE"] = ""  # an installed package has its bytecode
        self.door_url = f"http://127.0.0.1:{self.settings['door']['port']}"

    @property
    def key(self) -> str:
        return json.loads(self.layout.door.read_text())["keys"][0]["value"]

    def as_the_agent_sees_it(self) -> Host:
        setup = replace(load_setup(self.layout), spec=parse_host(Document(self.file, self.file.read_bytes())).spec)
        return Host(self.layout, setup, Events(descriptor=-1))

    def end_its_processes(self) -> None:
        self.settle()
        end_watch(self.layout)
        host = self.as_the_agent_sees_it()
        for service in (LOADER, DOOR, *map(service_of, host.state.servers)):
            host.supervisor.stop(service)


@contextmanager
def serving(folder: Path, size: int) -> Iterator[LargeHost]:
    """Bring the host up with today's code, making it first if need be. Its files stay afterwards."""
    if not (folder / "made").exists():
        _make(folder, size)
        (folder / "made").touch()
    host = LargeHost(folder)
    try:
        host.run("provision", real=True)
        host.settle()
        yield host
    finally:
        host.end_its_processes()


def _make(folder: Path, size: int) -> None:
    remove(folder)
    first = LocalHost(folder)
    keys = ["default", *(f"k{number}" for number in range(1, size))]
    give_a_door(first, keys={key: {} for key in keys})
    host = LargeHost(folder)
    try:
        host.run("provision", real=True)
    finally:
        host.end_its_processes()
    for number in range(1, size):
        host.write(servers={f"m{number}": server_block(tiny_gguf(folder / f"models/m{number}.gguf"), top_k=40)})
    _copy_the_first_server(host.as_the_agent_sees_it())
    names = list(host.settings["servers"])
    _write_a_year_of_rebuilds(host.layout.history, names)
    _write_a_year_of_usage(Folder.of(host.layout).own, keys, names)


def _copy_the_first_server(host: Host) -> None:
    """Give every server the first one's build and verdicts, and leave all but that one unloaded."""
    state = host.state
    first = replace(state.incumbents()["chat"], speeds_busy=False)
    for wanted in from_host_file(host):
        wanted.models(first.build)  # all of them first, since each one's limits depend on its neighbours
    for wanted in from_host_file(host):
        models = wanted.models(first.build)
        own_words = {first.model.path: models["model"].path, "chat": wanted.name}
        arguments = tuple(own_words.get(word, word) for word in first.arguments)
        key = wanted.key(first.build, models)
        proved = replace(first, key=key, settings=wanted.settings, model=models["model"], arguments=arguments)
        numbers = [str(state.generations_made + step) for step in range(GENERATIONS, 0, -1)]
        state.generations |= {number: replace(proved, id=number) for number in numbers}
        state.generations_made += GENERATIONS
        state.servers[wanted.name] = Server(numbers[0], numbers[1:], refreshed_at=time.time())
        if wanted.name != "chat":
            host.layout.unloaded(service_of(wanted.name)).touch()
    host.save()


def _write_a_year_of_rebuilds(path: Path, servers: list[str]) -> None:
    write_history(path, DAYS)
    runs = [replace(run, outcomes=[replace(run.worst, server=name) for name in servers]) for run in history.read(path)]
    path.write_text("".join(codec.dumps(run) + "\n" for run in runs))


def _write_a_year_of_usage(folder: Path, keys: list[str], servers: list[str]) -> None:
    """Both files of single requests end all but full, which is when they take longest to read."""
    dice, now = random.Random(0), time.time()
    days = [time.strftime("%Y-%m-%d", time.localtime(now - ago * 86400)) for ago in range(DAYS, 0, -1)]
    used = ((day, key, model) for day in days for key in keys for model in dice.sample(servers, MODELS_A_DAY))
    usage.write_totals(folder, {labels: [20, 40000, 30000, 4000, 0] for labels in used}, 0)
    for name, began in ((usage.OLDER, now - 86400), (usage.RECENT, now - 43200)):
        with (folder / name).open("w") as file:
            for key in cycle(keys):
                began += 1
                request = usage.Request(began, key, dice.choice(servers), "answered", 0, 0, 0.5, 9, 2000, 1500, 200)
                file.write("\n" + codec.dumps(request))
                if file.tell() > 0.9 * usage.LARGEST_FILE:
                    break
