"""The loader, in this process, with a script in place of the agent."""

import asyncio
import socket
from itertools import accumulate

from llamawright.agent.door.table import Local
from llamawright.agent.entry import loader
from llamawright.agent.store.layout import Layout


def test_many_loads_at_once_start_only_a_few_agents(tmp_path, monkeypatch):
    log = tmp_path / "log"
    script = f"echo 1 >> {log}; sleep 0.2; echo -1 >> {log}"
    monkeypatch.setattr(loader.archive, "command", lambda *_: ["sh", "-c", script])

    async def load_all():
        one = loader.Loader(Layout(tmp_path))
        never = asyncio.get_running_loop().create_future()
        return await asyncio.gather(*(one._load(f"server-{number}", never) for number in range(16)))

    assert asyncio.run(load_all()) == [True] * 16
    assert max(accumulate(map(int, log.read_text().split()))) <= loader.MOST_AT_ONCE


def test_the_spare_agent_is_started_only_while_no_request_is_open(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(loader.archive, "command", lambda *words: started.append(words[1:]) or ["cat"])
    (tmp_path / "coder").touch()

    async def look(one, engine):
        with socket.create_connection(engine.getsockname()):
            await one._see_to_the_spare()
            assert started == []
        await one._see_to_the_spare()
        await one._end_the_spare()

    with socket.create_server(("127.0.0.1", 0)) as engine:
        address = f"127.0.0.1:{engine.getsockname()[1]}"
        one = loader.Loader(Layout(tmp_path))
        one._servers = lambda: [
            Local(name, (name,), "chat", address, None, (), "", False, False, None, str(tmp_path / name), slots=1)
            for name in ("chat", "coder")
        ]
        asyncio.run(look(one, engine))
    assert started == [("load",)]
