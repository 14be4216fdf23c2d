"""The result of `advise`."""

from rich.table import Table

from llamawright.agent.sizing.advice import Advice, Choice
from llamawright.config.starter import yaml_text
from llamawright.display.terminal import plain
from llamawright.display.views import draw, say

PLACES = {"gpu": "on the GPU", "split": "GPU + RAM", "ram": "in RAM", "no": "no"}


def show(advice: Advice) -> None:
    sizes = ["Weights", "KV", "Compute", *["Draft"] * any(each.companions for each in advice.choices), "Prompts"]
    table = Table("Quant", "Bits", *sizes, "Fits", "Longest", "Tokens/s", box=None, pad_edge=False)
    for choice in advice.choices:
        style = "green" if choice.source == advice.model else "dim" if choice.fits == "no" else None
        table.add_row(*map(plain, _cells(choice, "Draft" in sizes)), style=style)
    say(f"With a context of {advice.context} tokens; sizes in GiB\n", "bold")
    draw(table)
    for cause in advice.unreadable:
        say(cause, "yellow")
    say("")
    for statement in advice.statements:
        say(f"{statement.basis:>13}: {statement.text}")
    if advice.model:
        cache = {} if advice.cache_type == "f16" else dict.fromkeys(("cache_type_k", "cache_type_v"), advice.cache_type)
        say("\n" + yaml_text({"model": advice.model, "context": str(advice.context), **cache}, "    ").rstrip())


def _cells(choice: Choice, with_companions: bool) -> list[str]:
    sizes = [choice.weights, choice.cache, choice.compute, *[choice.companions] * with_companions, choice.prompt_cache]
    fits = PLACES[choice.fits] + (
        f", KV {choice.cache_type}" if choice.cache_type != "f16" and choice.fits != "no" else ""
    )
    speed = f"{choice.speed:.1f}" if choice.speed else ""
    gibibytes = (f"{size / 2**30:.{2 if size < 2**30 else 1}f}" for size in sizes)
    return [choice.name, f"{choice.bits:.1f}", *gibibytes, fits, str(choice.longest_context), speed]
