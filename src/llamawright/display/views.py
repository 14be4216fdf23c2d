"""Results, on standard output."""

import shlex
from collections.abc import Mapping
from datetime import datetime
from ipaddress import ip_address
from typing import Any

from rich.table import Table

from llamawright.agent.measure.phases import Phase
from llamawright.agent.notify.hints import typed_program
from llamawright.agent.system.files import size_text
from llamawright.display.terminal import console_for, plain

VERDICT_STYLES = {
    "promoted": "green",
    "rejected": "red",
    "failed": "red",
    "inconclusive": "yellow",
    "rolled back": "yellow",
}


def say(words: str, style: str = "") -> None:
    console_for(stderr=False).print(plain(words, style))


def command_line(task: str, host: str) -> str:
    """A command that can be pasted, since it begins as the user's own did."""
    return f"{typed_program()} {task} --host {host}"


def draw(table: Table) -> None:
    console_for(stderr=False).print(table, soft_wrap=False)


def serving(name: str, server: dict[str, Any], curl: str | None) -> None:
    """Say where a server is, what it runs, how fast, and how to ask it something."""
    where = (
        f"at {server['url']}"
        if curl or not ip_address(server["listen"]).is_loopback
        else "behind the door"
    )
    say(f"\n{name} is serving {where}", "bold green")
    label = server["label"] + (" (prebuilt)" if server["prebuilt"] else "")
    say(f"  {server['engine']} {label}, with the model from {server['model_origin']}")
    phases = " / ".join(server["speeds"]) or "not measured"
    speeds = f"{speeds_text(server['speeds'])} tokens/s ({phases})"
    if server["speeds_busy"]:
        speeds += ", measured while the machine was busy"
    if server["speeds_before"]:
        speeds += f"; before, {speeds_text(server['speeds_before'])}"
    say(f"  {speeds}")
    if curl and server["kind"] == "chat" and not server["has_page"]:  # a door has a page
        say("  Its API is under /v1. This build has no chat page; `engine.web_ui` adds one.")
    if curl:
        say(f"\n{curl}")


def door(host: str, found: dict[str, Any]) -> None:
    say(f"\nThe door is open at {found['url']}", "bold green")
    say(f"  for {', '.join(found['models'])}")
    say("  Open that address in a browser to chat, and to see what it is doing.")
    say(f"  To try it: {command_line('chat', host)}")
    say(f"  For your clients' settings: {command_line('connect', host)}\n")
    say(found["curl"])


def detection(document: dict[str, Any]) -> None:
    """Show the result of `detect`, less the rows that have no value."""
    rows = {
        "CPU": document["cpu"],
        "Features": " ".join(document["features"]) or "no vector extension",
    }
    if facts := document.get("facts"):
        rows |= _rows_of_facts(facts)
        rows["Compile jobs"] = str(document["jobs"])
    rows["Engine"] = document["engine"]
    rows["CMake"] = shlex.join(f"-D{name}={value}" for name, value in document["cmake"].items())
    for label, value in rows.items():
        if value:
            say(f"{label:<13}{value}")


def _rows_of_facts(facts: dict[str, Any]) -> dict[str, str]:
    cores = facts["cores"]
    memory = facts["memory"]
    rows = {
        "Cores": (
            f"{cores['physical']} usable, {cores['logical']} threads, "
            f"{cores['numa_nodes']} NUMA node(s)"
        ),
        "Memory": f"{size_text(memory['available'])} available of {size_text(memory['total'])}",
        "GPUs": ", ".join(f"{gpu['name']} ({size_text(gpu['memory'])})" for gpu in facts["gpus"]),
    }
    for program, version in facts["software"].items():
        rows[program.capitalize()] = version
    return rows


def speeds_text(speeds: Mapping[Phase, float]) -> str:
    return " / ".join(f"{speed:.1f}" for speed in speeds.values())


def day(moment: float | None) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d}" if moment else "never"


def minute(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M}"
