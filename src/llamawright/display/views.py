"""Results, on standard output."""

import shlex
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from rich.table import Table

from llamawright.agent.measure.phases import Phase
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


def draw(table: Table) -> None:
    console_for(stderr=False).print(table, soft_wrap=False)


def serving(name: str, server: dict[str, Any], curl: str) -> None:
    say(f"\n{name} is serving at {server['url']}", "bold green")
    say(f"  {server['engine']} {server['label']}, with the model from {server['model_origin']}")
    before = f"; before, {speeds_text(server['speeds_before'])}" if server["speeds_before"] else ""
    say(f"  {speeds_text(server['speeds'])} tokens/s ({' / '.join(server['speeds']) or 'not measured'}){before}\n")
    say(curl)


def plan(found: dict[str, Any]) -> None:
    if found["vm"]:
        table = Table("The VM's", "Now", "Host file", "Takes effect", box=None)
        for each in found["vm"]:
            when = "after a restart" if found["restarts_vm"] else "when it starts"
            table.add_row(*map(plain, (each["setting"], each["now"], each["wanted"], when)))
        draw(table)
    asks = " It asks before it restarts the VM." if found["restarts_vm"] else ""
    say(f"provision --host {found['host']} does this.{asks}" if found["changed"] else "The host is as its file says.")


def detection(found: dict[str, Any]) -> None:
    rows = {"CPU": found["cpu"], "Features": " ".join(found["features"]) or "no vector extension"}
    if facts := found.get("facts"):
        cores, memory = facts["cores"], facts["memory"]
        rows["Cores"] = f"{cores['physical']} usable, {cores['logical']} threads, {cores['numa_nodes']} NUMA node(s)"
        rows["Memory"] = f"{size_text(memory['available'])} available of {size_text(memory['total'])}"
        rows["GPUs"] = ", ".join(f"{gpu['name']} ({size_text(gpu['memory'])})" for gpu in facts["gpus"])
        rows |= {name.capitalize(): version for name, version in facts["software"].items()}
        rows["Compile jobs"] = str(found["jobs"])
    rows["Engine"] = found["engine"]
    rows["CMake"] = shlex.join(f"-D{name}={value}" for name, value in found["cmake"].items())
    for label, value in rows.items():
        if value:
            say(f"{label:<13}{value}")


def speeds_text(speeds: Mapping[Phase, float]) -> str:
    return " / ".join(f"{speed:.1f}" for speed in speeds.values())


def day(moment: float | None) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d}" if moment else "never"
