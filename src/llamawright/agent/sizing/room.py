"""Sharing the host's memory among its servers."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from ..engines import engine_named, flags
from ..errors import Failure
from ..hardware.gpu import cards_for
from ..host import Host
from ..models import footprint
from ..models.footprint import Placement, Shapes
from ..models.shape import Shape
from ..models.store import find_model
from ..spec import ROLES, EngineSpec, Role, ServerSpec
from ..state import Model
from ..system.files import MIB

FOR_THE_SYSTEM = 512 * MIB
USUAL_PROMPT_CACHE = 8192  # MiB; both engines' own limit
PLACING_FLAGS = {"-cmoe", "--cpu-moe", "--fit", "-ts", "--tensor-split", "-dev", "--device", "-ngl", "--gpu-layers"}


@dataclass(frozen=True)
class Tenant:
    settings: ServerSpec
    engine: EngineSpec
    shapes: Shapes

    @property
    def engine_name(self) -> str:
        return engine_named(self.engine.name).name

    @property
    def needs(self) -> footprint.Footprint:
        return footprint.footprint(self.shapes, self.in_effect, self.engine_name)

    @property
    def in_effect(self) -> ServerSpec:
        """With its `args` read as settings. What lies on a GPU is not repacked."""
        settings = flags.lifted(self.settings)
        return settings if self.engine.backend == "cpu" else replace(settings, repack=bool(settings.repack))


@dataclass(frozen=True)
class Room:
    """What the system and the other servers leave. Of those that unload when idle, any may be awake."""

    ram: int
    vram: int

    def placement(self, tenant: Tenant) -> Placement | None:
        return footprint.place(tenant.shapes["model"], tenant.needs, self.vram) if self.vram > 0 else None

    def ram_left_by(self, tenant: Tenant) -> int:
        placement = self.placement(tenant)
        return self.ram - tenant.needs.total + (placement.on_gpu if placement else 0)


def room_for(host: Host, engine: EngineSpec, others: list[Tenant]) -> Room:
    def vram_of(backend: str) -> int:
        return sum(card.memory for card in cards_for(backend, host.facts.gpus) if not card.integrated)

    ram, taken = host.facts.memory.total - FOR_THE_SYSTEM, 0
    for other in others:
        room = Room(ram, vram_of(other.engine.backend) - taken)
        placement = room.placement(other)
        ram, taken = room.ram_left_by(other), taken + (placement.on_gpu if placement else 0)
    return Room(ram, max(0, vram_of(engine.backend) - taken))


def shapes_of(models: Mapping[Role, Model | None]) -> Shapes | None:
    with suppress(Failure, OSError):  # the engine has the last word on a file
        return {role: Shape.of(model) for role, model in models.items() if model} if models["model"] else None
    return None


def neighbours(host: Host, name: str) -> Iterator[Tenant]:
    for other, settings in host.spec.servers.items():
        found = {role: find_model(host, settings.sources(role)) for role in ROLES if other != name}
        if found and (shapes := shapes_of(found)):
            yield Tenant(settings, host.engine_of(other), shapes)


def with_bounded_prompt_cache(host: Host, room: Room, tenant: Tenant) -> ServerSpec:
    """It fills over days. Half of what is left goes to it, and the rest to checkpoints and builds."""
    settings = tenant.settings
    if settings.cache_ram is not None or settings.kind != "chat" or {"-cram", "--cache-ram"} & set(settings.args):
        return settings
    chatting = sum(each.kind == "chat" for each in host.spec.servers.values())
    share = max(0, room.ram_left_by(tenant)) // (2 * MIB * max(1, chatting))
    # A power of two, so that a few pages more or less after a reboot restart nothing.
    return settings if share >= USUAL_PROMPT_CACHE else replace(settings, cache_ram=1 << share.bit_length() >> 1)


def with_placement(room: Room, tenant: Tenant) -> ServerSpec:
    chosen, placement = flags.lifted(tenant.settings), room.placement(tenant)
    by_hand = (chosen.gpu_layers, chosen.cpu_moe_layers) != (None, None) or chosen.override_tensors
    if by_hand or placement is None or PLACING_FLAGS & set(chosen.args):
        return tenant.settings
    return replace(tenant.settings, gpu_layers=placement.gpu_layers, cpu_moe_layers=placement.cpu_moe_layers)
