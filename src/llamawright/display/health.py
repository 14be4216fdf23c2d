"""The results of `status`, `list` and `doctor`."""

import time
from pathlib import PurePosixPath
from typing import Any

from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from llamawright.agent import VERSION
from llamawright.agent.doctor.findings import Diagnosis, Finding
from llamawright.agent.spec.answers import Inventory, Stored
from llamawright.agent.system.files import size_text
from llamawright.display.terminal import console_for, plain, with_hints
from llamawright.display.views import VERDICT_STYLES, day, draw, minute, say, speeds_text

SEVERITY_STYLES = {"high": "bold red", "medium": "bold yellow", "low": "bold"}
ROOM_FOR_URLS = 142  # columns
SEVERITY_WIDTH = 8
HOUR = 3600
DAY = 24 * HOUR
ROLES = {"serving": "serving", "rollback": "for rollback", "record": "the fastest so far"}


def status(hosts: dict[str, dict[str, Any]]) -> None:
    if not hosts:
        say("No host has been provisioned yet.")
        return
    with_urls = console_for(stderr=False).width >= ROOM_FOR_URLS
    headings = ["Host", "Health", "Memory", "Engine", "Age", "Tokens/s", "Last run", "Next rebuild"]
    if with_urls:
        headings.append("URL")
    table = Table(*headings, box=None, pad_edge=False, padding=(0, 2, 0, 0))
    for name, host in hosts.items():
        for row in _rows(name, host, with_urls):
            table.add_row(*row)
    draw(table)
    for name, host in hosts.items():
        for remark in _remarks(host):
            say(f"{name}: {with_hints(remark, name)}")


def _rows(name: str, host: dict[str, Any], with_urls: bool) -> list[list[Text]]:
    """A row for each of the host's servers, or one for the host if nothing is known of any."""
    if not host["servers"]:
        style = "dim" if host["state"] == "off" else "red"
        return [[plain(name), plain(host["state"], style)]]
    has_several = len(host["servers"]) > 1 or bool(host["missing"])
    rows = []
    for server_name, server in host["servers"].items():
        title = f"{name}/{server_name}" if has_several else name
        row = [plain(title), *_cells(host, server_name)]
        if with_urls:
            row.append(plain((host["door"] or server)["url"]))
        rows.append(row)
    for server_name in host["missing"]:
        rows.append([plain(f"{name}/{server_name}"), plain("not serving", "red")])
    return rows


def _cells(host: dict[str, Any], name: str) -> list[Text]:
    server = host["servers"][name]
    verdict = host["last_run"]["verdict"] if host["last_run"] else ""
    return [
        _health(server),
        plain(_memory(host["memory"], name)),
        plain(_engine(server)),
        plain(_age(time.time() - server["built_at"])),
        plain(speeds_text(server["speeds"])),
        plain(verdict, VERDICT_STYLES.get(verdict, "")),
        plain("due", "yellow") if host["due"] else plain(day(server["next_rebuild"])),
    ]


def _health(server: dict[str, Any]) -> Text:
    if server["stopped"]:
        return plain("stopped", "dim")
    if not server["healthy"]:
        is_running = server["ailment"] in ("hung", "errors")
        return plain(server["ailment"] if is_running else "down", "red")
    if server["uses_gpu"] is False:
        return plain("no GPU", "red")
    if server["busy"]:
        return plain("busy", "green")
    if server["unloaded"]:
        return plain("unloaded", "green")
    return plain("healthy", "green")


def _memory(memory: dict[str, Any], name: str) -> str:
    ram, vram = memory["ram"].get(name), memory["vram"].get(name)
    if vram:
        return f"{size_text(ram)} + {size_text(vram)} on GPU"
    return size_text(ram) if ram else "-"


def _engine(server: dict[str, Any]) -> str:
    """The engine and its label, with the commit unless the label already is one."""
    title = f"{server['engine']} {server['label']}"
    commit = "prebuilt" if server["prebuilt"] else server["commit"][:7]
    return title if server["label"].startswith(commit) else f"{title} {commit}"


def _age(seconds: float) -> str:
    if seconds >= DAY:
        return f"{seconds // DAY:.0f} d"
    return f"{max(0, seconds) // HOUR:.0f} h"


def _remarks(host: dict[str, Any]) -> list[str]:
    """What is worth saying about a host that the table has no column for."""
    remarks = []
    if host["state"] in ("unreachable", "error"):
        remarks.append(f"{host['error']} {host['fix']}".strip())
    for alert in host.get("alerts", ()):
        cause = alert["cause"].partition("\n")[0]
        remarks.append(f"{alert['headline']}, at {minute(alert['since'])}. {cause} {alert['fix']}")
    if past := host.get("past_alerts"):
        others = f", the last of {len(past)} alerts in a day" if len(past) > 1 else ""
        when = minute(past[-1]["at"])
        remarks.append(
            f"{past[-1]['headline']} at {when}{others}. That is over; see `llamawright history`"
        )
    if door := host.get("door"):
        state = (
            "is open"
            if door["healthy"]
            else "is down; see `llamawright logs --door`, or run `llamawright provision`"
        )
        remarks.append(f"the door at {door['url']} {state}")
    if host["servers"] and host["agent_version"] != VERSION:
        remarks.append(
            f"it has llamawright {host['agent_version']}, which is older than this {VERSION}; run "
            "`llamawright provision`"
        )
    elif host["servers"] and host["has_another_agent"]:
        remarks.append("its copy of llamawright differs from this one; run `llamawright provision`")
    if host["servers"] and (in_use := sum(host["memory"]["ram"].values())):
        total = size_text(host["memory"]["total"])
        remarks.append(f"its servers use {size_text(in_use)} of {total} of memory")
    if host["servers"] and not host["watched"]:
        remarks.append("nothing is watching its servers; run `llamawright provision`")
    for name, server in host["servers"].items():
        model = PurePosixPath(server["model"]).name
        remarks.append(f"`{name}` has the model {model}")
        if server["prebuilt"] and not server["awaits_own_build"]:
            remarks.append(
                f"`{name}` stays on upstream's prebuilt archive, since this machine's own build "
                "was rejected or rolled back; to try it again, run `llamawright provision --wait`"
            )
        if server["speeds_busy"]:
            remarks.append(f"the speeds of `{name}` were measured while the machine was busy")
        if server["uses_gpu"] is False:
            remarks.append(f"`{name}` is not using the GPU; run `llamawright doctor`")
        if server["stale"]:
            changed = ", ".join(server["stale"])
            way_out = "" if server["tunes_itself"] else "; run `llamawright tune` again"
            remarks.append(f"the tuning of `{name}` is stale (changed: {changed}){way_out}")
        if server["search_waits"]:
            remarks.append(f"`{name}` will tune itself, but {server['search_waits']}")
    if host.get("running"):
        progress = f": {host['progress']}" if host["progress"] else ""
        remarks.append(f"a {host['running']} job is running{progress}")
    if host.get("due"):
        waits = f", but {host['rebuild_waits']}" if host["rebuild_waits"] else ""
        remarks.append(f"a rebuild is due: {'; '.join(host['due'])}{waits}")
    last_run = host.get("last_run")
    if last_run and last_run["verdict"] not in ("promoted", "unchanged"):
        when = minute(last_run["at"])
        cause = last_run["cause"].partition("\n")[0]
        remarks.append(f"the last run, at {when}: {last_run['verdict']}. {cause}".strip())
    return remarks


def diagnosis(result: Diagnosis, host: str = "") -> None:
    for server in result.servers:
        say(f"Examined {server}", "dim")
    if not result.servers:
        say("No llama-server was found, so only the machine was examined.", "dim")
    for finding in result.findings:
        _show_finding(finding, result.servers, host)
    if not result.findings:
        say("Nothing was found that costs speed or safety.", "green")
    for subject in result.unchecked:
        say(f"Not checked: {subject}", "yellow")


def _show_finding(finding: Finding, examined: list[str], host: str) -> None:
    """Print a finding, and name its server unless that was the only one examined."""
    console = console_for(stderr=False)
    severity = f"\n{finding.severity.upper():<{SEVERITY_WIDTH}}"
    heading = plain(severity, SEVERITY_STYLES[finding.severity]) + plain(finding.cause, "bold")
    if finding.server and examined != [finding.server]:
        heading += plain(f" [{finding.server}]", "dim")
    console.print(heading)
    evidence = plain(finding.evidence)
    fix = plain("Fix: ", "green") + plain(with_hints(finding.fix, host))
    for line in (evidence, fix):
        indented = Padding(line, (0, 0, 0, SEVERITY_WIDTH), expand=False)
        console.print(indented, soft_wrap=False)


def show_inventory(inventory: Inventory, host: str) -> None:
    if not inventory.size:
        say("The host holds nothing yet.")
        return
    table = _table("Version", "Server", "Kept as", "Build", "Model", "Size", "Tokens/s")
    for each in inventory.generations:
        cells = (each.generation, each.server, ROLES[each.role], each.build, each.model)
        style = "green" if each.role == "serving" else ""
        row = (*cells, size_text(each.size), speeds_text(each.speeds))
        table.add_row(*(plain(cell, style) for cell in row))
    draw(table)
    _show_stored("Model", inventory.models)
    _show_stored("Build", inventory.builds)
    in_all, freeable = size_text(inventory.size), size_text(inventory.freeable)
    space = f"\nThe host's folder takes {in_all}, of which `llamawright gc` would free {freeable}."
    say(with_hints(space, host))


def _show_stored(title: str, stored: list[Stored]) -> None:
    table = _table(title, "Size", "Versions")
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
