"""Finding the Ollama on this machine, and describing it and its models for import."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from ..errors import BadInput
from ..host import Host
from ..models import ollama_store, peek
from ..models.summary import Summary, summary_of
from ..spec.answers import Ollama
from ..system import ollama, processes
from ..system.ports import listening_ports
from ..system.processes import Process, Unit
from .own_servers import has_its_own_network, published_ports
from .queries import FindOllama, Summarise

UNIT = "ollama.service"
PROPERTIES = "--property=LoadState,UnitFileState,User,Environment,EnvironmentFiles"


@dataclass(frozen=True)
class Installation:
    """One way in which Ollama runs here, or would."""

    title: str
    environment: dict[str, str]
    store: Path | None  # None where its environment cannot be read
    process: Process | None = None
    needs_root: bool = False  # to be stopped
    starts_at_boot: bool = False


def find(host: Host, asked: FindOllama) -> Ollama | None:
    found = _chosen(asked.login, host.setup.home)
    if found is None:
        return None
    process = found.process
    is_apart = process is not None and has_its_own_network(process)
    answer = Ollama(
        title=found.title,
        store=str(found.store or ""),
        variables={
            name: ollama.variable(found.environment, name)
            for name in found.environment
            if name.startswith("OLLAMA_") and "KEY" not in name
        },
        is_running=process is not None,
        starts_at_boot=found.starts_at_boot,
        needs_root=found.needs_root,
        published=published_ports(process) if process and is_apart else None,
        busy_ports=tuple(sorted(listening_ports())),
    )
    if found.store is None or _has_models(found.store) is None:
        return replace(answer, is_readable=False)
    return replace(answer, models=ollama_store.models_in(found.store))


def summarise(host: Host, asked: Summarise) -> Summary | None:
    shape = peek.shape_of(host, [asked.source], asked.hub_token)
    return summary_of(shape) if shape else None


def _chosen(login: dict[str, str], home: str) -> Installation | None:
    """Prefer one that runs, then a unit, then a store that is only lying there."""
    login = {"HOME": home} | login
    running = [_of_process(process) for process in processes.ollamas()]
    by_hand = Installation("the login's environment", login, ollama.store_in(login, home))
    if ollama.variable(login, "OLLAMA_MODELS") and by_hand.store:
        wanted = os.path.realpath(by_hand.store)
        for each in (*running, *_units(home)):
            if each.store and os.path.realpath(each.store) == wanted:
                return each
        return by_hand
    if len(running) > 1:
        port = ollama.address_in(login).port
        on_that_port = [each for each in running if ollama.address_in(each.environment)[1] == port]
        if len(on_that_port) != 1:
            stores = ", ".join(f"{each.title} with {each.store}" for each in running)
            fix = "Set OLLAMA_MODELS to the store of the one that you mean."
            raise BadInput(f"Several Ollamas are running: {stores}.", fix)
        return on_that_port[0]
    if running:
        return running[0]
    left = Installation("no unit", {}, Path(ollama.SERVICE_HOME, ollama.STORE_IN_A_HOME))
    resting = (*_units(home), by_hand, left)
    return next(
        (each for each in resting if each.store and _has_models(each.store) is not False), None
    )


def _has_models(store: Path) -> bool | None:
    """None if we may not look."""
    try:
        return ollama_store.has_models(store)
    except PermissionError:
        return None


def _of_process(process: Process) -> Installation:
    unit = process.unit()
    is_anothers = os.geteuid() not in (0, process.uid)
    if not process.environment and unit and (of_its_unit := _of_unit(unit)):
        return replace(of_its_unit, process=process, needs_root=is_anothers)
    store = ollama.store_in(process.environment, process.folder)
    return Installation(
        title=unit.name if unit else f"process {process.pid}",
        environment=process.environment,
        store=_as_we_see_it(store, process) if store else None,
        process=process,
        needs_root=is_anothers,
    )


def _as_we_see_it(store: Path, process: Process) -> Path:
    """Leave a container by its deepest volume."""
    volumes = processes.volumes_of(process.pid) if process.has_its_own_files else {}
    for inside in sorted(volumes, key=len, reverse=True):
        if store.is_relative_to(inside):
            return Path(volumes[inside], store.relative_to(inside))
    return store


def _units(home: str) -> list[Installation]:
    units = (_of_unit(Unit(UNIT, None)), _of_unit(Unit(UNIT, os.geteuid()), home))
    return [each for each in units if each]


def _of_unit(unit: Unit, home: str = "") -> Installation | None:
    shown = unit.systemctl("show", PROPERTIES).output
    lines = shown.splitlines()
    if "LoadState=loaded" not in lines:
        return None
    environment = ollama.environment_of_unit(shown) | ({"HOME": home} if home else {})
    is_enabled = "UnitFileState=enabled" in lines
    return Installation(
        unit.name, environment, ollama.store_in(environment), starts_at_boot=is_enabled
    )
