"""The loader, in this process, with a script in place of the agent."""

import asyncio
from itertools import accumulate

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
