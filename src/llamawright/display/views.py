"""Results, on standard output."""

import shlex
from datetime import datetime
from typing import Any

from rich.table import Table

from llamawright.agent.history import Run
from llamawright.agent.system.files import size_text
from llamawright.agent.upkeep.notify import describe
from llamawright.display.terminal import console_for, plain


def say(words: str, style: str = "") -> None:
    console_for(stderr=False).print(plain(words, style))


def serving(name: str, server: dict[str, Any], curl: str) -> None:
    say(f"\n{name} is serving at {server['url']}", "bold green")
    say(f"  {server['engine']} {server['label']}, with the model from {server['model_origin']}")
    before = f"; before, {_speeds(server['speeds_before'])}" if server["speeds_before"] else ""
    say(f"  {_speeds(server['speeds'])} tokens/s ({' / '.join(server['speeds']) or 'not measured'}){before}\n")
    say(curl)


def plan(found: dict[str, Any]) -> None:
    if found["vm"]:
        table = Table("The VM's", "Now", "Host file", "Takes effect", box=None)
        for each in found["vm"]:
            when = "after a restart" if found["restarts_vm"] else "when it starts"
            table.add_row(*map(plain, (each["setting"], each["now"], each["wanted"], when)))
        console_for(stderr=False).print(table, soft_wrap=False)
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


def status(hosts: dict[str, dict[str, Any]]) -> None:
    if not hosts:
        say("No host has been provisioned yet.")
        return
    table = Table("Host", "Server", "Health", "Engine", "Built", "Tokens/s", "Next rebuild", "URL", box=None)
    remarks = []
    for name, host in hosts.items():
        for server_name, server in host["servers"].items():
            health = plain("healthy", "green") if server["healthy"] else plain("down", "red")
            engine = f"{server['engine']} {server['label']}"
            cells = (
                engine,
                _day(server["built_at"]),
                _speeds(server["speeds"]),
                _day(server["next_rebuild"]),
                server["url"],
            )
            table.add_row(plain(name), plain(server_name), health, *map(plain, cells))
        if not host["servers"]:
            table.add_row(plain(name), "", plain(host["state"], "dim" if host["state"] == "off" else "red"))
        remarks += [f"{name}: {remark}" for remark in _remarks(host)]
    console_for(stderr=False).print(table, soft_wrap=False)
    for remark in remarks:
        say(remark)


def history(runs: list[Run]) -> None:
    for run in runs:
        say(f"{datetime.fromtimestamp(run.at):%Y-%m-%d %H:%M}  {run.action}: {run.worst.verdict}", "bold")
        say("  " + describe(run).replace("\n", "\n  "))


def _remarks(host: dict[str, Any]) -> list[str]:
    remarks = [host["error"]] if host["state"] == "unreachable" else []
    for name, server in host["servers"].items():
        if server["stale"]:
            remarks.append(f"the tuning of `{name}` is stale (changed: {', '.join(server['stale'])}); run tune again")
    if host.get("running"):
        remarks.append(f"a {host['running']} job is running")
    if host.get("due"):
        remarks.append(f"a rebuild is due: {'; '.join(host['due'])}")
    if (last := host.get("last_run")) and last["verdict"] not in ("promoted", "unchanged"):
        cause = last["cause"].partition("\n")[0]
        remarks.append(f"the last run, on {_day(last['at'])}: {last['verdict']}. {cause}".strip())
    return remarks


def _speeds(speeds: dict[str, float]) -> str:
    return " / ".join(f"{speed:.1f}" for speed in speeds.values())


def _day(moment: float | None) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d}" if moment else "never"
