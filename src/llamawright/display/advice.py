"""The result of `advise`."""

from rich.table import Table

from llamawright.agent.spec.answers import Advice, Choice
from llamawright.config.starter import yaml_text
from llamawright.display.terminal import plain
from llamawright.display.views import draw, say

PLACES = {"gpu": "on the GPU", "split": "GPU + RAM", "ram": "in RAM", "no": "no"}
DEFAULT_CACHE_TYPE = "f16"
GIB = 2**30


def show(advice: Advice) -> None:
    say(f"With a context of {advice.context} tokens; sizes in GiB\n", "bold")
    draw(_table(advice))
    for cause in advice.unreadable:
        say(cause, "yellow")
    say("")
    for statement in advice.statements:
        say(f"{statement.basis:>13}: {statement.text}")
    if advice.model:
        say("\n" + _host_file_lines(advice))


def _table(advice: Advice) -> Table:
    with_companions = any(choice.companions for choice in advice.choices)
    headings = ["Quant", "Bits", "Weights", "KV", "Compute"]
    if with_companions:
        headings.append("Draft")
    headings += ["Prompts", "Fits", "Longest", "Tokens/s"]
    table = Table(*headings, box=None, pad_edge=False)
    for choice in advice.choices:
        cells = _cells(choice, with_companions)
        table.add_row(*map(plain, cells), style=_row_style(choice, advice))
    return table


def _row_style(choice: Choice, advice: Advice) -> str | None:
    if choice.source == advice.model:
        return "green"
    return "dim" if choice.fits == "no" else None


def _cells(choice: Choice, with_companions: bool) -> list[str]:
    sizes = [choice.weights, choice.cache, choice.compute]
    if with_companions:
        sizes.append(choice.companions)
    sizes.append(choice.prompt_cache)
    place = PLACES[choice.fits]
    if choice.cache_type != DEFAULT_CACHE_TYPE and choice.fits != "no":
        place += f", KV {choice.cache_type}"
    return [
        choice.name,
        f"{choice.bits:.1f}",
        *map(_in_gibibytes, sizes),
        place,
        str(choice.longest_context),
        f"{choice.speed:.1f}" if choice.speed else "",
    ]


def _in_gibibytes(size: int) -> str:
    digits = 2 if size < GIB else 1
    return f"{size / GIB:.{digits}f}"


def _host_file_lines(advice: Advice) -> str:
    """The advised settings, indented to go under a server's name."""
    settings = {"model": advice.model, "context": str(advice.context)}
    if advice.cache_type != DEFAULT_CACHE_TYPE:
        settings["cache_type_k"] = advice.cache_type
        settings["cache_type_v"] = advice.cache_type
    return yaml_text(settings, indent="    ").rstrip()
