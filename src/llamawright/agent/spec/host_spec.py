"""The whole of a host's settings."""

from dataclasses import asdict, dataclass, field, replace
from typing import Literal

from .door_spec import DoorSpec
from .engine_spec import EngineSource, EngineSpec
from .server_spec import (
    ServerSpec,
)
from .settings import setting
from .upkeep_spec import GateSpec, RebuildSpec, WatchSpec

Scope = Literal["system", "user"]
SupervisorName = Literal["systemd", "background"]


@dataclass(frozen=True, kw_only=True)
class Spec:
    name: str = field(default="")  # the host file's name
    root: str | None = setting(
        "The folder on the host for builds, models and state. If unset: "
        "`/var/lib/llamawright/NAME`, or "
        "`~/.local/share/llamawright/hosts/NAME` in user scope.",
        None,
    )
    scope: Scope | None = setting(
        "`system` uses root to make service accounts and system units; `user` runs everything as "
        "the login. "
        "If unset: `user` on this machine, and elsewhere `system` where sudo allows it.",
        None,
    )
    supervisor: SupervisorName | None = setting(
        "What keeps the servers running. If unset, systemd where the host has it.", None
    )
    cpu_priority: Literal["high", "normal"] = setting(
        "`high` gives the servers and the door priority over other programs, as far as privileges "
        "allow.",
        "high",
    )
    install_packages: bool = setting("Install missing tools, where root or sudo allows it.", True)
    hf_endpoint: str | None = setting(
        "The URL of a Hugging Face mirror. If unset, `$HF_ENDPOINT`, or else Hugging Face itself.",
        None,
        pattern=r"https?://[^\s@]+",
        example="https://mirror.lan",
    )
    textfile_folder: str | None = setting(
        "Where Prometheus's node exporter collects text files. If unset, its usual two folders "
        "are tried.",
        None,
        pattern=r"~?/.*",
        example="/var/lib/prometheus/node-exporter",
    )
    engine: EngineSpec = setting(
        "The program that runs the models, and how it is built.", EngineSpec()
    )
    servers: dict[str, ServerSpec] = setting(
        "A server for each model, under the name that clients ask for."
    )
    door: DoorSpec | None = setting("The proxy that gives all the models one address.", None)
    rebuild: RebuildSpec = setting("When the host compiles the engine again.", RebuildSpec())
    gate: GateSpec = setting(
        "The tests that a new version of a server must pass before it serves.", GateSpec()
    )
    watch: WatchSpec = setting("How the host looks for crashes, hangs and errors.", WatchSpec())

    @property
    def door_in_effect(self) -> DoorSpec | None:
        """The door that is asked for or, for `idle_unload`, one with no address of its own."""
        unloads = any(server.idle_unload for server in self.servers.values())
        return self.door or (DoorSpec(port=0, api_key=False) if unloads else None)

    def servers_as_placed(self) -> dict[str, ServerSpec]:
        """Return the servers, each of which knows whether it is behind a door."""
        door = self.door_in_effect
        return {name: server.placed_by(door) for name, server in self.servers.items()}

    def engine_of(self, server: str) -> EngineSpec:
        """Return the host's engine, with whatever that server says of its own."""
        engine = self.engine
        own = self.servers[server].engine if server in self.servers else None
        if own is None:
            return engine
        if own.name and (own.name == "ik_llama.cpp") != (engine.name == "ik_llama.cpp"):
            hosts_source = {key: getattr(engine, key) for key in asdict(engine.other)}
            engine = replace(engine.with_the_other_source(), other=EngineSource(**hosts_source))
        if own.source:
            engine = replace(engine, **asdict(EngineSource()))
        given = {key: value for key, value in asdict(own).items() if value is not None}
        return replace(engine, **given)
