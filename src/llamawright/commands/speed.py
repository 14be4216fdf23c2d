"""The commands that measure a server, and make it faster."""

from contextlib import ExitStack
from dataclasses import replace

from llamawright.agent import codec
from llamawright.agent.errors import BadInput, restore_failure
from llamawright.agent.operations.changes import ForgetTuning, Tune
from llamawright.agent.operations.operation import texts_of
from llamawright.agent.tuning.levers import LEVER_NAMES
from llamawright.agent.tuning_records import Report
from llamawright.bench import contenders
from llamawright.bench.contenders import Contender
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
from llamawright.steps.session import Session

FEWEST_TO_TUNE_WITH = 8  # half to search with, and half to prove the winner on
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
        change: Tune | ForgetTuning
        if forget:
            change = ForgetTuning(server)
        else:
            change = Tune(
                server=server,
                work=load_work(workload, FEWEST_TO_TUNE_WITH),
                budget=quantity(budget, "--budget", "duration"),
                skip=tuple(map(_lever, listed(skip))),
                lossy=lossy,
                other_models=tuple(map(model_source, listed(model))),
                hub_token=hub_token(session) if model else None,
            )
        planned = session.agent.pending(change)
        changes = texts_of(planned)
        frame.document.update(host=host, dry=frame.dry, changes=changes)
        if frame.dry or not planned:
            frame.terminal.end("tune", changes, frame.dry)
            return
        frame.require_consent_to_downtime(session.host.name, planned, yes)
        if isinstance(change, Tune):
            has_agreed = yes or any(step.stops_server for step in planned)
            change = replace(change, may_stop=has_agreed)
        run_playbook(session, "tune")
        frame.terminal.begin("tune")
        report = session.agent.apply(change)
        _show_tuning(frame, session, report, changes)


def _show_tuning(frame: Frame, session: Session, report: Report, changes: list[str]) -> None:
    """Show what the search found, even if its winner was not promoted, and only then fail."""
    frame.document.update(codec.plain(report))
    del frame.document["failure"]
    if not report.failure:
        frame.terminal.end("tune", changes, frame.dry)
    if report.rows:
        frame.show(speed.tuning, report, session.host)
    if report.failure:
        raise restore_failure(report.failure)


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


def _lever(name: str) -> str:
    if name.lower() not in LEVER_NAMES:
        raise BadInput(f"There is no lever `{name}`.", nearest(name, LEVER_NAMES))
    return name.lower()
