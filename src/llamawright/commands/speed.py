"""The command that measures servers side by side."""

from contextlib import ExitStack
from dataclasses import replace

from llamawright.agent.errors import BadInput
from llamawright.agent.store import codec
from llamawright.bench import contenders
from llamawright.bench.contenders import Contender
from llamawright.bench.rounds import cases_for
from llamawright.bench.run import run_bench
from llamawright.commands.frame import Frame
from llamawright.commands.values import listed, quantity
from llamawright.config.loading import load_host, only_host
from llamawright.config.secret import Secret
from llamawright.config.workload import load_work
from llamawright.display import speed

MOST_AT_ONCE = 256
MOST_ROUNDS = 1000
LEAST_DEPTH = 64
GREATEST_DEPTH = 1 << 22


def bench(
    frame: Frame,
    host: str,
    server: str | None,
    url: str,
    model: str,
    key_env: str,
    depth: str,
    concurrency: str,
    workload: str | None,
    rounds: str,
) -> None:
    depths = _counts(listed(depth) or [depth], "--depth", LEAST_DEPTH, GREATEST_DEPTH)
    at_once = _counts(listed(concurrency), "--concurrency", 1, MOST_AT_ONCE)
    work = load_work(workload) if workload else None
    round_count = quantity(rounds, "--rounds", maximum=MOST_ROUNDS)
    if not host and not url:
        host = only_host() or ""
    files = [load_host(name) for name in listed(host)]
    roots = [contenders.api_root(given) for given in listed(url)]
    if not files and not roots:
        raise BadInput("There is nothing to measure.", "Add --host NAME or --url URL.")
    models = _one_for_each(roots, model, "--model")
    keys = [_key_in(variable) for variable in _one_for_each(roots, key_env, "--key-env")]

    frame.terminal.begin("bench")
    at_urls = [contenders.at_url(*given) for given in zip(roots, models, keys, strict=True)]
    with ExitStack() as sessions:
        on_hosts = []
        for file in files:
            session = sessions.enter_context(frame.session(file))
            on_hosts.append(contenders.on_host(file.name, session.agent, server, depths))
        everyone = _named_apart(on_hosts + at_urls)
        cases = cases_for(depths, at_once, work)
        result = run_bench(everyone, cases, work, round_count, frame.terminal)
    frame.document.update(codec.plain(result))
    frame.show(speed.bench, result)


def _counts(given: list[str], flag: str, minimum: int, maximum: int) -> tuple[int, ...]:
    return tuple(quantity(text, flag, minimum=minimum, maximum=maximum) for text in given)


def _one_for_each(urls: list[str], text: str, flag: str) -> list[str | None]:
    given = text.split(",") if text else [""] * len(urls)
    if len(given) != len(urls):
        cause = f"{flag} has {len(given)} item(s) for {len(urls)} URL(s)."
        raise BadInput(cause, "Give one each; it may be empty.")
    return [item.strip() or None for item in given]


def _key_in(variable: str | None) -> str | None:
    return Secret(env=variable).reveal("API key") if variable else None


def _named_apart(everyone: list[Contender]) -> list[Contender]:
    """Add its place to the name of each that shares one."""
    names = [contender.name for contender in everyone]
    renamed = []
    for place, contender in enumerate(everyone, start=1):
        if names.count(contender.name) > 1:
            contender = replace(contender, name=f"{contender.name} ({place})")
        renamed.append(contender)
    return renamed
