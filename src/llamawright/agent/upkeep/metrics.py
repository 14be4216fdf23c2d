"""Verdicts, build ages and speeds, as a file for the textfile collector of Prometheus's node exporter."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..history import WORST_FIRST
from ..host import Host
from ..layout import host_path
from ..state import State
from ..system.files import replace_file

USUAL_FOLDERS = ("/var/lib/prometheus/node-exporter", "/var/lib/node_exporter/textfile_collector")
MEANINGS = {
    "last_run_timestamp_seconds": "When the last run began.",
    "last_run_verdict": "1 for the verdict of the last run.",
    "build_timestamp_seconds": "When the build in service was made.",
    "tokens_per_second": "The speed of the generation in service.",
    "generation_info": "What is in service.",
}


def files(host: Host) -> list[Path]:
    chosen = host.spec.textfile_folder
    usual = [Path(folder) for folder in USUAL_FOLDERS if os.access(folder, os.W_OK)]
    folders = [host_path(chosen, host.setup.home)] if chosen else usual[:1]
    return [host.layout.metrics, *(folder / f"llamawright-{host.spec.name}.prom" for folder in folders)]


def publish(host: Host) -> None:
    for path in files(host):
        try:
            replace_file(path, exposition(host.state))
        except OSError as error:
            host.reporter.warn(f"The metrics could not be written to {path}: {error.strerror}.")


def exposition(state: State) -> str:
    samples, lines = list(_samples(state)), []
    for name, meaning in MEANINGS.items():
        lines += [f"# HELP llamawright_{name} {meaning}", f"# TYPE llamawright_{name} gauge"]
        for labels, value in ((labels, value) for its_name, labels, value in samples if its_name == name):
            pairs = ",".join(f'{key}="{_escaped(text)}"' for key, text in {"host": state.name, **labels}.items())
            lines.append(f"llamawright_{name}{{{pairs}}} {value}")
    return "\n".join(lines) + "\n"


def _samples(state: State) -> Iterator[tuple[str, dict[str, str], float]]:
    if last := state.last_run:
        yield "last_run_timestamp_seconds", {}, last.at
        for verdict in WORST_FIRST:
            yield "last_run_verdict", {"verdict": verdict}, int(verdict == last.verdict)
    for name, generation in state.incumbents().items():
        server, build = {"server": name}, generation.build
        yield "build_timestamp_seconds", server, build.built_at
        for phase, speed in (generation.speeds or generation.gate_speeds).items():
            yield "tokens_per_second", server | {"phase": phase}, round(speed, 2)
        about = {"generation": generation.id, "engine": build.engine, "commit": build.commit}
        yield "generation_info", server | about | {"model": generation.model.name}, 1


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
