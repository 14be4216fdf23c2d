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
        "What runs the servers; systemd where it runs, if unset.", None
    )
    cpu_priority: Literal["high", "normal"] = setting(
        "`high` lets the servers and the door go before other work, as far as privileges allow.",
        "high",
    )
    install_packages: bool = setting("Install missing tools, where root or sudo allows it.", True)
    hf_endpoint: str | None = setting(
        "A Hugging Face mirror; `$HF_ENDPOINT` or the Hub itself if unset.",
        None,
        pattern=r"https?://[^\s@]+",
        example="https://mirror.lan",
    )
    textfile_folder: str | None = setting(
        "The folder of the node exporter's textfile collector; one of its usual two, if unset.",
        None,
        pattern=r"~?/.*",
        example="/var/lib/prometheus/node-exporter",
    )
    engine: EngineSpec = setting("What to build.", EngineSpec())
    servers: dict[str, ServerSpec] = setting("The servers, by name.")
    door: DoorSpec | None = setting("One address for all the models.", None)
    rebuild: RebuildSpec = setting("When the host rebuilds itself.", RebuildSpec())
    gate: GateSpec = setting("What a candidate must prove.", GateSpec())
    watch: WatchSpec = setting("How the host watches its servers.", WatchSpec())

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
