"""Health, verdicts, build ages and speeds, as a file for the Prometheus node exporter."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..host import Host
from ..servers.state import is_stopped
from ..store.history import WORST_FIRST
from ..store.layout import host_path
from ..store.records import WatchRecord, load_record
from ..store.state import Generation, LastRun
from ..system.files import replace_file
from ..system.prometheus import Sample, lines_of

USUAL_FOLDERS = ("/var/lib/prometheus/node-exporter", "/var/lib/node_exporter/textfile_collector")
MEANINGS = {
    "up": "1 if the server answers, or is unloaded until the next request.",
    "stopped": "1 if its owner has stopped the server.",
    "restarts_total": "Restarts after a crash, a hang or errors.",
    "alert": "1 for each alert that is not over.",
    "rebuilds_stalled": "1 while unattended rebuilds keep failing, or are inconclusive.",
    "last_check_timestamp_seconds": "When the watch last looked at the servers.",
    "last_rebuild_check_timestamp_seconds": "When the host last checked whether to rebuild.",
    "last_run_timestamp_seconds": "When the last run began.",
    "last_run_verdict": "1 for the verdict of the last run.",
    "build_timestamp_seconds": "When the build in service was made.",
    "tokens_per_second": "The speed of the version in service.",
    "speed_measured_busy": "1 if that speed was measured while the machine had other work.",
    "generation_info": "What is in service.",
}


def files(host: Host) -> list[Path]:
    """List where the metrics go: our own folder, and the textfile collector's if there is one."""
    paths = [host.layout.metrics]
    if folder := _collector_folder(host):
        paths.append(folder / f"llamawright-{host.spec.name}.prom")
    return paths


def publish(host: Host) -> None:
    for path, error in write(host, load_record(host.layout)).items():
        host.reporter.warn(f"The metrics could not be written to {path}: {error.strerror}.")


def write(host: Host, record: WatchRecord) -> dict[Path, OSError]:
    """Write each file, and return why any could not be."""
    text = exposition(host, record)
    errors = {}
    for path in files(host):
        try:
            replace_file(path, text)
        except OSError as error:
            errors[path] = error
    return errors


def exposition(host: Host, record: WatchRecord) -> str:
    state = host.state
    samples = list(_of_the_watch(host, record))
    if state.last_run:
        samples += _of_last_run(state.last_run)
    for name, generation in state.incumbents().items():
        samples += _of_server(name, generation)
    return lines_of(host.spec.name, MEANINGS, samples)


def _of_the_watch(host: Host, record: WatchRecord) -> Iterator[Sample]:
    for name, observation in record.servers.items():
        yield Sample("up", {"server": name}, int(observation.up))
        yield Sample("restarts_total", {"server": name}, observation.restarts)
    for name in host.state.incumbents():
        yield Sample("stopped", {"server": name}, int(is_stopped(host, name)))
    for alert in record.alerts.values():
        yield Sample("alert", {"alert": alert.id, "server": alert.server or ""}, 1)
    yield Sample("rebuilds_stalled", {}, int(host.state.stalled))
    if record.at:
        yield Sample("last_check_timestamp_seconds", {}, record.at)
    if host.layout.checked.exists():
        checked_at = host.layout.checked.stat().st_mtime
        yield Sample("last_rebuild_check_timestamp_seconds", {}, checked_at)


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
    for phase, speed in generation.best_known_speeds.items():
        yield Sample("tokens_per_second", {"server": name, "phase": phase}, round(speed, 2))
    yield Sample("speed_measured_busy", {"server": name}, int(generation.was_measured_busy))
    about = {
        "server": name,
        "generation": generation.id,
        "engine": build.engine,
        "commit": build.commit,
        "model": generation.model.name,
    }
    yield Sample("generation_info", about, 1)
