"""The results of `status` and `doctor`."""

import time
from typing import Any

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from llamawright.agent.doctor.findings import Diagnosis
from llamawright.display.terminal import console_for, plain
from llamawright.display.views import VERDICT_STYLES, day, draw, say, speeds_text

SEVERITY_STYLES = {"high": "bold red", "medium": "bold yellow", "low": "bold"}
ROOM_FOR_URLS = 132  # columns


def status(hosts: dict[str, dict[str, Any]]) -> None:
    if not hosts:
        say("No host has been provisioned yet.")
        return
    wide = console_for(stderr=False).width >= ROOM_FOR_URLS
    headings = ("Host", "Health", "Engine", "Age", "Tokens/s", "Last run", "Next rebuild", *["URL"] * wide)
    table = Table(*headings, box=None, pad_edge=False, padding=(0, 2, 0, 0))
    for name, host in hosts.items():
        missing = host["missing"] if host["servers"] else []
        for server_name, server in host["servers"].items():
            title = f"{name}/{server_name}" if len(host["servers"]) > 1 or missing else name
            table.add_row(plain(title), *_cells(host, server), *[plain(server["url"])] * wide)
        for server_name in missing:
            table.add_row(plain(f"{name}/{server_name}"), plain("not serving", "red"))
        if not host["servers"]:
            table.add_row(plain(name), plain(host["state"], "dim" if host["state"] == "off" else "red"))
    draw(table)
    for name, host in hosts.items():
        for remark in _remarks(host):
            say(f"{name}: {remark}")


def diagnosis(found: Diagnosis) -> None:
    console = console_for(stderr=False)
    for server in found.servers:
        say(f"Examined {server}", "dim")
    if not found.servers:
        say("No llama-server was found, so only the machine was examined.", "dim")
    for finding in found.findings:
        whose = f" [{finding.server}]" if finding.server and found.servers != [finding.server] else ""
        heading = plain(f"\n{finding.severity.upper():<8}", SEVERITY_STYLES[finding.severity])
        console.print(heading + plain(finding.cause, "bold") + plain(whose, "dim"))
        for line in (plain(finding.evidence), plain("Fix: ", "green") + plain(finding.fix)):
            console.print(Padding(line, (0, 0, 0, 8), expand=False), soft_wrap=False)
    if not found.findings:
        say("Nothing was found that costs speed or safety.", "green")
    for what in found.unchecked:
        say(f"Not checked: {what}", "yellow")


def _cells(host: dict[str, Any], server: dict[str, Any]) -> list[Text]:
    verdict = host["last_run"]["verdict"] if host["last_run"] else ""
    label, commit = server["label"], server["commit"][:7]
    return [
        _health(server),
        plain(f"{server['engine']} {label}" + ("" if label.startswith(commit) else f" {commit}")),
        plain(_age(time.time() - server["built_at"])),
        plain(speeds_text(server["speeds"])),
        plain(verdict, VERDICT_STYLES.get(verdict, "")),
        plain("due", "yellow") if host["due"] else plain(day(server["next_rebuild"])),
    ]


def _health(server: dict[str, Any]) -> Text:
    if not server["healthy"] or server["uses_gpu"] is False:
        return plain("no GPU" if server["healthy"] else "down", "red")
    return plain("busy" if server["busy"] else "unloaded" if server["unloaded"] else "healthy", "green")


def _age(seconds: float) -> str:
    return f"{seconds // 86400:.0f} d" if seconds >= 86400 else f"{max(0, seconds) // 3600:.0f} h"


def _remarks(host: dict[str, Any]) -> list[str]:
    remarks = []
    if host["state"] in ("unreachable", "error"):
        remarks.append(f"{host['error']} {host['fix']}".strip())
    for name, server in host["servers"].items():
        if server["uses_gpu"] is False:
            remarks.append(f"`{name}` is not using the GPU; run doctor")
        if server["stale"]:
            remarks.append(f"the tuning of `{name}` is stale (changed: {', '.join(server['stale'])}); run tune again")
    if host.get("running"):
        remarks.append(f"a {host['running']} job is running")
    if host.get("due"):
        remarks.append(f"a rebuild is due: {'; '.join(host['due'])}")
    if (last := host.get("last_run")) and last["verdict"] not in ("promoted", "unchanged"):
        cause = last["cause"].partition("\n")[0]
        remarks.append(f"the last run, on {day(last['at'])}: {last['verdict']}. {cause}".strip())
    return remarks
