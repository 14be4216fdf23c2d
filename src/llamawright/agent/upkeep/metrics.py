"""Verdicts, build ages and speeds, as a file for the Prometheus node exporter."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..history import WORST_FIRST
from ..host import Host
from ..layout import host_path
from ..state import Generation, LastRun, State
from ..system.files import replace_file

USUAL_FOLDERS = ("/var/lib/prometheus/node-exporter", "/var/lib/node_exporter/textfile_collector")
MEANINGS = {
    "last_run_timestamp_seconds": "When the last run began.",
    "last_run_verdict": "1 for the verdict of the last run.",
    "build_timestamp_seconds": "When the build in service was made.",
    "tokens_per_second": "The speed of the generation in service.",
    "generation_info": "What is in service.",
}


class Sample(NamedTuple):
    metric: str
    labels: dict[str, str]
    value: float


def files(host: Host) -> list[Path]:
    """List where the metrics go: our own folder, and the textfile collector's if there is one."""
    paths = [host.layout.metrics]
    if folder := _collector_folder(host):
        paths.append(folder / f"llamawright-{host.spec.name}.prom")
    return paths


def publish(host: Host) -> None:
    for path in files(host):
        try:
            replace_file(path, exposition(host.state))
        except OSError as error:
            host.reporter.warn(f"The metrics could not be written to {path}: {error.strerror}.")


def exposition(state: State) -> str:
    samples = list(_of_last_run(state.last_run)) if state.last_run else []
    for name, generation in state.incumbents().items():
        samples += _of_server(name, generation)
    lines = []
    for metric, meaning in MEANINGS.items():
        lines.append(f"# HELP llamawright_{metric} {meaning}")
        lines.append(f"# TYPE llamawright_{metric} gauge")
        lines += [_line(state.name, sample) for sample in samples if sample.metric == metric]
    return "\n".join(lines) + "\n"


def _collector_folder(host: Host) -> Path | None:
    if host.spec.textfile_folder:
        return host_path(host.spec.textfile_folder, host.setup.home)
    return next((Path(folder) for folder in USUAL_FOLDERS if os.access(folder, os.W_OK)), None)


def _of_last_run(last: LastRun) -> Iterator[Sample]:
    yield Sample("last_run_timestamp_seconds", {}, last.at)
    for verdict in WORST_FIRST:
        yield Sample("last_run_verdict", {"verdict": verdict}, 1 if verdict == last.verdict else 0)


def _of_server(name: str, generation: Generation) -> Iterator[Sample]:
    build = generation.build
    yield Sample("build_timestamp_seconds", {"server": name}, build.built_at)
    for phase, speed in (generation.speeds or generation.gate_speeds).items():
        yield Sample("tokens_per_second", {"server": name, "phase": phase}, round(speed, 2))
    about = {
        "server": name,
        "generation": generation.id,
        "engine": build.engine,
        "commit": build.commit,
        "model": generation.model.name,
    }
    yield Sample("generation_info", about, 1)


def _line(host_name: str, sample: Sample) -> str:
    labels = {"host": host_name} | sample.labels
    pairs = ",".join(f'{key}="{_escaped(text)}"' for key, text in labels.items())
    return f"llamawright_{sample.metric}{{{pairs}}} {sample.value}"


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
