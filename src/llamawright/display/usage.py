"""The result of `usage`."""

import time

from rich.table import Table

from llamawright.agent.door.usage import Usage
from llamawright.display.terminal import plain
from llamawright.display.views import draw, say


def show_usage(usage: Usage) -> None:
    if not usage.days:
        say("The door has had no request in that time.")
    for title, totals in (("Key", usage.keys), ("Model", usage.models), ("Day", usage.days)):
        table = Table(
            title, "Requests", "Failed", "Prompt tokens", "Cached", "Answer tokens", box=None
        )
        for name, total in totals.items():
            tokens = (total.prompt_tokens, total.cached_tokens, total.answer_tokens)
            figures = [f"{count:,}" for count in (total.requests, total.failed, *tokens)]
            table.add_row(*map(plain, (name or "(none)", *figures)))
        if totals:
            draw(table)
            say("")
    table = Table(
        "When",
        "Key",
        "Model",
        "Outcome",
        "Waited",
        "First token",
        "Took",
        "Tokens",
        "Why slow",
        box=None,
    )
    for each in usage.last:
        times = (each.queued + each.loading, each.first_token, each.seconds)
        cells = [
            time.strftime("%m-%d %H:%M:%S", time.localtime(each.at)),
            each.key,
            each.model,
            each.outcome,
        ]
        cells += ["" if seconds is None else f"{seconds:.1f} s" for seconds in times]
        cells += [f"{each.prompt_tokens} in, {each.answer_tokens} out", ", ".join(each.slow)]
        table.add_row(*map(plain, cells))
    if usage.last:
        draw(table)
