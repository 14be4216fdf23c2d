"""The result of `plan`: the change itself, and how to bring it about."""

import shlex
from typing import Any

from rich.table import Table

from llamawright.agent.engines import flags
from llamawright.display.terminal import console_for, plain
from llamawright.display.views import command_line, draw, say

STYLES = {"+": "green", "-": "red", "~": "yellow"}


def show(document: dict[str, Any]) -> None:
    if document["vm"]:
        _show_vm(document)
    if document["settings"]:
        say("")
    for change in document["settings"]:
        _show_setting(**change)
    for name, command in document["commands"].items():
        say(f"\nThe command of `{name}`:", "bold")
        _show_command("-", command["now"], other=command["wanted"])
        _show_command("+", command["wanted"], other=command["now"])
    if document["changed"]:
        asks = (
            f" It asks before it restarts the {_noun(document)}." if document["restarts_vm"] else ""
        )
        say(f"\n{command_line('provision', document['host'])} does this.{asks}")
    elif document["left_undone"]:
        say("The host differs from its file in ways that only you can change, as said above.")
    else:
        say("The host is as its file says.")


def _noun(document: dict[str, Any]) -> str:
    return "container" if document["kind"] == "container" else "VM"


def _show_vm(document: dict[str, Any]) -> None:
    when = "after a restart" if document["restarts_vm"] else "when it starts"
    table = Table(f"The {_noun(document)}'s", "Now", "Host file", "Takes effect", box=None)
    for change in document["vm"]:
        effect = "at once" if change.get("at_once") else when
        cells = (change["setting"], change["now"], change["wanted"], effect)
        table.add_row(*map(plain, cells))
    draw(table)


def _show_setting(setting: str, now: str | None, wanted: str | None) -> None:
    sign = "+" if now is None else "-" if wanted is None else "~"
    values = " -> ".join(value for value in (now, wanted) if value is not None)
    say(f"{sign} {setting}: {values}", STYLES[sign])


def _show_command(sign: str, words: list[str], other: list[str]) -> None:
    """Print a command, with the flags that the other lacks in colour."""
    if not words:
        return
    line = plain(sign, STYLES[sign])
    for group in flags.by_flag(words):
        style = "" if group in flags.by_flag(other) else f"bold {STYLES[sign]}"
        line += plain(f" {shlex.join(group)}", style)
    console_for(stderr=False).print(line)
