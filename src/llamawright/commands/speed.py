"""The commands that measure a server, and make it faster."""

from contextlib import ExitStack
from dataclasses import replace

from llamawright.agent import codec
from llamawright.agent.errors import BadInput, restore_failure
from llamawright.agent.request import Arguments
from llamawright.agent.tuning.levers import LEVER_NAMES
from llamawright.agent.tuning_records import Report
from llamawright.bench import contenders
from llamawright.bench.rounds import cases_for
from llamawright.bench.run import run_bench
from llamawright.commands.frame import Frame
from llamawright.commands.values import listed, model_source, quantity
from llamawright.config.document import nearest
from llamawright.config.loading import load_host
from llamawright.config.secret import Secret
from llamawright.config.workload import load_work
from llamawright.display import speed
from llamawright.steps.models import hub_token
from llamawright.steps.runner import run_playbook

FEWEST_TO_TUNE_WITH = 8  # half to search with, and half to prove the winner on
MOST_AT_ONCE = 256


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
    with ExitStack() as sessions:
        depths = tuple(quantity(each, "--depth", "count", 64, 1 << 22) for each in listed(depth) or [depth])
        counts = [quantity(each, "--concurrency", "count", 1, MOST_AT_ONCE) for each in listed(concurrency)]
        work, count = load_work(workload) if workload else None, quantity(rounds, "--rounds", "count", 1, 1000)
        files, roots = [load_host(name) for name in listed(host)], [contenders.api_root(each) for each in listed(url)]
        if not files and not roots:
            raise BadInput("There is nothing to measure.", "Add --host NAME or --url URL.")
        models, variables = _one_each(model, "--model", roots), _one_each(key_env, "--key-env", roots)
        keys = [name and Secret(env=name).reveal("API key") for name in variables]
        frame.terminal.begin("bench")
        field = [contenders.at_url(*each) for each in zip(roots, models, keys, strict=True)]
        for file in reversed(files):
            field.insert(
                0, contenders.on_host(file.name, sessions.enter_context(frame.session(file)).agent, server, depths)
            )
        result = run_bench(_named_apart(field), cases_for(depths, counts, work), work, count, frame.terminal)
        frame.document.update(codec.plain(result))
        frame.show(speed.bench, result)


def tune(
    frame: Frame,
    host: str | None,
    server: str | None,
    workload: str,
    budget: str,
    skip: str,
    lossy: bool,
    model: str,
    forget: bool,
    yes: bool,
) -> None:
    with frame.session(load_host(host)) as session:
        arguments = Arguments(
            server=server,
            work=None if forget else load_work(workload, FEWEST_TO_TUNE_WITH),
            budget=quantity(budget, "--budget", "duration", 1),
            skip=tuple(map(_lever, listed(skip))),
            lossy=lossy,
            other_models=tuple(map(model_source, listed(model))),
            hf_token=hub_token(session) if model else None,
        )
        changes = session.agent.pending("tune", arguments)
        frame.document.update(host=host, dry=frame.dry, changes=changes)
        if frame.dry or not changes:
            frame.terminal.end("tune", changes, frame.dry)
            return
        if any(change.startswith("stop ") for change in changes):
            frame.require_consent(session.host.name, changes, yes)
        run_playbook(session, "tune")
        frame.terminal.begin("tune")
        report = codec.decode(Report, session.agent.apply("tune", arguments))
        frame.document.update(codec.plain(report))
        del frame.document["failure"]
        if not report.failure:
            frame.terminal.end("tune", changes, frame.dry)
        if report.rows:
            frame.show(speed.tuning, report, session.host)
        if report.failure:
            raise restore_failure(report.failure)


def _one_each(text: str, flag: str, urls: list[str]) -> list[str | None]:
    given = text.split(",") if text else [""] * len(urls)
    if len(given) != len(urls):
        raise BadInput(f"{flag} has {len(given)} item(s) for {len(urls)} URL(s).", "Give one each; it may be empty.")
    return [each.strip() or None for each in given]


def _named_apart(field: list[contenders.Contender]) -> list[contenders.Contender]:
    names = [each.name for each in field]
    return [
        replace(each, name=f"{each.name} ({n + 1})") if names.count(each.name) > 1 else each
        for n, each in enumerate(field)
    ]


def _lever(name: str) -> str:
    if name.lower() not in LEVER_NAMES:
        raise BadInput(f"There is no lever `{name}`.", nearest(name, LEVER_NAMES))
    return name.lower()
