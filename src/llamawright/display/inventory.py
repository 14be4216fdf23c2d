"""The result of `list`."""

from rich.table import Table

from llamawright.agent.spec.answers import Inventory, Stored
from llamawright.agent.system.files import size_text
from llamawright.display.terminal import plain
from llamawright.display.views import draw, say, speeds_text

ROLES = {"serving": "serving", "rollback": "for rollback", "record": "the fastest so far"}


def show(inventory: Inventory) -> None:
    if not inventory.size:
        say("The host holds nothing yet.")
        return
    table = _table("Generation", "Server", "Kept as", "Build", "Model", "Size", "Tokens/s")
    for each in inventory.generations:
        cells = (each.generation, each.server, ROLES[each.role], each.build, each.model)
        style = "green" if each.role == "serving" else ""
        row = (*cells, size_text(each.size), speeds_text(each.speeds))
        table.add_row(*(plain(cell, style) for cell in row))
    draw(table)
    _show_stored("Model", inventory.models)
    _show_stored("Build", inventory.builds)
    in_all, freeable = size_text(inventory.size), size_text(inventory.freeable)
    say(f"\nThe host's folder takes {in_all}, of which gc would free {freeable}.")


def _show_stored(title: str, stored: list[Stored]) -> None:
    table = _table(title, "Size", "Generations")
    for each in stored:
        name = each.name if each.is_ours else f"{each.path} (yours)"
        table.add_row(*map(plain, (name, size_text(each.size), ", ".join(each.generations))))
    say("")
    draw(table)


def _table(*headings: str) -> Table:
    table = Table(*headings, box=None, pad_edge=False, padding=(0, 2, 0, 0))
    for column in table.columns:
        column.overflow = "fold"
    return table
