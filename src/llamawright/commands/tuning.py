"""The commands that make a server faster."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import TypeVar

from llamawright.agent.errors import BadInput, restore_failure
from llamawright.agent.measure.profiles import PROFILES
from llamawright.agent.measure.work import Work
from llamawright.agent.models.reference import repository_of
from llamawright.agent.operations.changes import ForgetTuning, Quantise, Tune
from llamawright.agent.operations.operation import Planned, texts_of
from llamawright.agent.operations.queries import LastSearch
from llamawright.agent.spec import ModelSource, WorkloadSpec
from llamawright.agent.store import codec
from llamawright.agent.store.records import Report
from llamawright.agent.tuning.levers import LEVER_NAMES
from llamawright.commands.frame import Frame
from llamawright.commands.values import listed, model_source, quantity
from llamawright.config.document import nearest
from llamawright.config.host_file import HostFile
from llamawright.config.loading import load_host
from llamawright.config.reader import value_of
from llamawright.config.workload import work_to_tune_with
from llamawright.display import tuning
from llamawright.steps.runner import run_playbook
from llamawright.steps.serving import hub_token
from llamawright.steps.session import Session

Trials = TypeVar("Trials", Tune, Quantise)


@dataclass(frozen=True)
class Job:
    """Which server is meant and for what work, as the flags have it."""

    host: str | None
    server: str | None
    workload: str | None
    at_once: str

    def usual_workload(self, file: HostFile) -> WorkloadSpec:
        for name, server in file.servers.items():
            if server.workload and self.server in (None, name):
                return server.workload
        return WorkloadSpec(requests="chat")

    def work(self, file: HostFile) -> Work:
        usual = self.usual_workload(file)
        at_once = value_of(WorkloadSpec, "at_once", self.at_once) if self.at_once else usual.at_once
        return work_to_tune_with(self.workload or usual.requests, at_once)


def tune(
    frame: Frame,
    job: Job,
    budget: str,
    skip: str,
    accept: str,
    lossy: bool,
    model: str,
    forget: bool,
    yes: bool,
) -> None:
    file = load_host(job.host)
    with frame.session(file) as session:
        change: Tune | ForgetTuning
        if forget:
            change = ForgetTuning(job.server)
        else:
            change = Tune(
                server=job.server,
                work=job.work(file),
                budget=quantity(budget, "--budget", "duration"),
                skip=_among(LEVER_NAMES, skip, "lever"),
                lossy=lossy,
                other_models=tuple(map(model_source, listed(model))),
                hub_token=hub_token(session) if model or _has_a_repository(file) else None,
                accept=_among(PROFILES, accept, "profile") + job.usual_workload(file).accept,
            )
        planned = session.agent.pending(change)
        if not _begin(frame, session, "tune", planned, yes):
            return
        if isinstance(change, Tune):
            change = _with_consent(change, planned, yes)
        report = session.agent.apply(change)
        if not report.failure:
            frame.terminal.end("tune", texts_of(planned), frame.dry)
        _show(frame, session, report)


def show_last(frame: Frame, job: Job) -> None:
    with frame.session(load_host(job.host)) as session:
        frame.document.update(host=session.host.name)
        _show(frame, session, session.agent.ask(LastSearch(job.server)))


def quantise(frame: Frame, job: Job, types: str, yes: bool) -> None:
    file = load_host(job.host)
    work = job.work(file)
    names = tuple(value_of(ModelSource, "quantise", name).upper() for name in listed(types))
    with frame.session(file) as session:
        change = Quantise(job.server, work, names, hub_token=hub_token(session))
        planned = session.agent.pending(change)
        if not _begin(frame, session, "quantise", planned, yes):
            return
        table = session.agent.apply(_with_consent(change, planned, yes))
        frame.terminal.end("quantise", texts_of(planned), frame.dry)
    frame.document.update(codec.plain(table))
    frame.show(tuning.quantisations, table, file)


def _begin(frame: Frame, session: Session, title: str, planned: list[Planned], yes: bool) -> bool:
    """Return whether there is anything to do, once the owner has agreed and the host is ready."""
    changes = texts_of(planned)
    frame.document.update(host=session.host.name, dry=frame.dry, changes=changes)
    if frame.dry or not planned:
        frame.terminal.end(title, changes, frame.dry)
        return False
    frame.require_consent_to_downtime(session.host.name, planned, yes)
    run_playbook(session, "tune")
    frame.terminal.begin(title)
    return True


def _with_consent(change: Trials, planned: list[Planned], yes: bool) -> Trials:
    return replace(change, may_stop=yes or any(step.stops_server for step in planned))


def _show(frame: Frame, session: Session, report: Report) -> None:
    """Show what the search found, even if its winner was not promoted, and only then fail."""
    frame.document.update(codec.plain(report))
    del frame.document["failure"]
    if report.rows:
        frame.show(tuning.search, report, session.host)
    if report.failure:
        raise restore_failure(report.failure)


def _among(known: Collection[str], text: str, kind: str) -> tuple[str, ...]:
    for name in listed(text):
        if name.lower() not in known:
            raise BadInput(f"There is no {kind} `{name}`.", nearest(name, known))
    return tuple(name.lower() for name in listed(text))


def _has_a_repository(file: HostFile) -> bool:
    """Whether a search may look on the Hub for a drafter."""
    return any(repository_of(server.model) for server in file.servers.values())
