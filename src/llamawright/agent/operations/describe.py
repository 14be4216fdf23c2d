"""Describing the host for the door's page and its metrics. This asks no server anything."""

from ..door.description import Description, News, Serving, StateWord, Tone
from ..door.record import sound_door
from ..hardware.resources import read_memory
from ..host import Host
from ..jobs.events import Events
from ..notify import metrics
from ..notify.hints import completed, owners_program
from ..servers import activity
from ..servers.state import ServerState, is_loading, state_of
from ..sizing.copies import MemoryInUse, memory_in_use
from ..store import history
from ..store.applied import setup_or_defaults
from ..store.history import Outcome, Run
from ..store.layout import Layout
from ..store.records import load_record, open_alerts
from ..store.state import Generation, Verdict

RUNS_SHOWN = 10
WORDS: dict[ServerState, StateWord] = {
    ServerState.RUNNING: "loaded",
    ServerState.UNLOADED: "unloaded",
    ServerState.STOPPED: "stopped",
}
VERDICTS: dict[Verdict, tuple[str, Tone]] = {
    "promoted": ("{} passed its checks, and went into service", "good"),
    "rejected": ("a change to {} did not pass its checks", "warn"),
    "inconclusive": ("a change to {} could not be judged", "warn"),
    "failed": ("a change to {} failed", "bad"),
    "rolled back": ("{} was rolled back", "warn"),
    "unchanged": ("the servers were left as they were", ""),
}


def describe(layout: Layout) -> Description:
    host = _host_of(layout)
    door = sound_door(layout)
    servers = {
        name: _serving(host, name, generation, bool(door and door.listing(name).pinned))
        for name, generation in host.state.incumbents().items()
    }
    alerts = []
    for each in open_alerts(layout):
        detail = completed(f"{each.cause} {each.fix}", owners_program(layout), host.spec.name)
        alerts.append(News(each.headline, each.server or "", each.since, detail))
    newest_first = reversed(history.read(layout.history, last=RUNS_SHOWN))
    runs = [news for run in newest_first for news in news_of(run)]
    return Description(read_memory().total, servers, alerts, runs)


def metrics_of(layout: Layout) -> str:
    return metrics.exposition(_host_of(layout), load_record(layout))


def news_of(run: Run) -> list[News]:
    """The servers that a run left as they were are no news."""
    told = [each for each in run.final_outcomes if run.headline or each.verdict != "unchanged"]
    return [_news(run, outcome) for outcome in told or [Outcome("")]]


def _news(run: Run, outcome: Outcome) -> News:
    sentence, tone = VERDICTS[outcome.verdict]
    detail = outcome.cause.partition("\n")[0] or "; ".join(outcome.reasons or run.reasons)
    if run.alert and not run.opens_an_alert:  # it is over, as its headline says
        tone, detail = "good", ""
    headline = run.headline or sentence.format(
        f"`{outcome.server}`" if outcome.server else "the host"
    )
    return News(headline, outcome.server, run.at, detail, tone)


def _host_of(layout: Layout) -> Host:
    return Host(layout, setup_or_defaults(layout), Events(descriptor=-1), needs_state=False)


def _serving(host: Host, name: str, generation: Generation, is_pinned: bool) -> Serving:
    state = state_of(host, name)
    word = "changing" if state.is_with_a_job else WORDS.get(state, "down")
    memory = memory_in_use(host, name) or MemoryInUse(0)
    return Serving(
        state="loading" if word != "unloaded" and is_loading(host, name) else word,
        build=generation.build.title,
        ram=memory.ram,
        vram=memory.vram,
        last_use=activity.last_use(host, name),
        is_pinned=is_pinned,
    )
