"""The tasks that measure a server, and make it faster."""

from invoke.context import Context

from llamawright.tasks.frame import Unchosen, chosen, command, framed

WORKLOADS = (
    "a JSON Lines file, or parsing, chat or long-context. By default the server's own, or chat."
)
AT_ONCE = "How many of them arrive together."


@command(
    host="A host whose server to measure. Several, with commas, take turns.",
    url="An OpenAI-compatible server to measure from here. Several, with commas, take turns.",
    model="The model to ask each URL for, in the same order; needed where it has several.",
    key_env="The environment variable with each URL's API key, in the same order.",
    depth="Prompt lengths, in tokens.",
    concurrency="Numbers of requests at once.",
    workload="Also time these requests: a JSON Lines file, or parsing, chat or long-context.",
    rounds="Samples of each case.",
)
def bench(
    context: Context,
    host: str = "",
    server: str | None = None,
    url: str = "",
    model: str = "",
    key_env: str = "",
    depth: str = "256,1k",
    concurrency: str = "1,2",
    workload: str | None = None,
    rounds: str = "5",
    json: bool = False,
) -> None:
    """Measure servers side by side, and say what holds a host's back."""
    from llamawright.commands import speed

    with framed(context, json) as frame:
        speed.bench(frame, host, server, url, model, key_env, depth, concurrency, workload, rounds)


@command(
    workload=f"The requests to make fast: {WORKLOADS}",
    at_once=AT_ONCE,
    accept="Built-in workloads that the winner may make slower, with commas.",
    last="Do not search: show what the last search found, such as the host's own.",
    budget="How long to search, not counting compiles.",
    skip="What to leave alone, with commas, such as engine,threads.",
    lossy="Also measure quantised KV caches, with their cost in quality. They are only ever "
    "suggested.",
    model="Other quantisations to measure in the same way: model sources, with commas.",
    forget="Do not search: go back to the host file's settings alone.",
)
def tune(
    context: Context,
    host: str | None = None,
    server: str | None = None,
    workload: str = Unchosen("chat"),
    budget: str = "15m",
    skip: str = "",
    lossy: bool = False,
    model: str = "",
    forget: bool = False,
    yes: bool = False,
    json: bool = False,
    at_once: str = "",
    accept: str = "",
    last: bool = False,
) -> None:
    """Search for the settings that do your work soonest, and serve them if they pass the tests."""
    from llamawright.commands import tuning

    with framed(context, json) as frame:
        job = tuning.Job(host, server, chosen(workload), at_once)
        if last:
            tuning.show_last(frame, job)
        else:
            tuning.tune(frame, job, budget, skip, accept, lossy, model, forget, yes)


@command(
    workload=f"The requests to measure on: {WORKLOADS}",
    at_once=AT_ONCE,
    types="The quantisations to try, with commas, such as Q4_K_M,IQ4_XS. By default a usual few.",
)
def quantise(
    context: Context,
    host: str | None = None,
    server: str | None = None,
    workload: str | None = None,
    at_once: str = "",
    types: str = "",
    yes: bool = False,
    json: bool = False,
) -> None:
    """Measure smaller quantisations of a server's model, for you to choose from. None is served."""
    from llamawright.commands import tuning

    with framed(context, json) as frame:
        tuning.quantise(frame, tuning.Job(host, server, workload, at_once), types, yes)
