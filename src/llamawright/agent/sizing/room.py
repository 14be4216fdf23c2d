"""Sharing the host's memory among its servers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from ..engines import engine_named, flags
from ..engines.engine import USUAL_BATCH, USUAL_UBATCH
from ..engines.ik_llama_cpp import IkLlamaCpp
from ..errors import Failure
from ..hardware.gpu import cards_for
from ..host import Host
from ..models import footprint
from ..models.footprint import Placement, Shapes
from ..models.shape import Shape
from ..models.store import find_model
from ..spec import ROLES, EngineSpec, Role, ServerSpec
from ..store.state import Model
from ..system.files import MIB

FOR_THE_SYSTEM = 512 * MIB
USUAL_PROMPT_CACHE = 8192  # MiB; both engines' own limit
USUAL_CHECKPOINTS = 32  # for each slot, likewise
PLACING_FLAGS = {
    "-cmoe",
    "--cpu-moe",
    "--fit",
    "-ts",
    "--tensor-split",
    "-dev",
    "--device",
    "-ngl",
    "--gpu-layers",
}


def with_batch_for_whole_texts(server: ServerSpec, engine: EngineSpec, shape: Shape) -> ServerSpec:
    """Let a server that encodes texts take any that fits its context.

    The engines refuse one that is longer than `ubatch`, unless llama.cpp can read it in pieces.
    """
    given = flags.lifted(server)
    in_pieces = engine.name != IkLlamaCpp.name and shape.pools_its_last_token
    if given.kind == "chat" or given.ubatch or given.batch or in_pieces:
        return server
    slots = 1 if given.unified_kv else given.parallel or 1
    longest = shape.trained_context
    if given.context:
        longest = min(longest, given.context // slots)
    if longest <= USUAL_UBATCH:
        return server
    return replace(server, ubatch=longest, batch=max(longest, USUAL_BATCH))


@dataclass(frozen=True)
class MemoryDemand:
    """A server, with all that decides how much memory it takes."""

    settings: ServerSpec
    engine: EngineSpec
    shapes: Shapes

    @property
    def engine_name(self) -> str:
        return engine_named(self.engine.name).name

    @cached_property
    def needs(self) -> footprint.Footprint:
        return footprint.footprint(self.shapes, self.in_effect, self.engine_name)

    @property
    def prompt_cache(self) -> int:
        """The bytes to which `cache_ram` lets it grow over days, where that is set."""
        return max(0, self.in_effect.cache_ram or 0) * MIB

    @cached_property
    def in_effect(self) -> ServerSpec:
        """The settings as the engine applies them, with `args` read as settings."""
        settings = flags.lifted(self.settings)
        if self.engine.backend == "cpu":
            return settings
        return replace(settings, repack=bool(settings.repack))  # what lies on a GPU is not repacked


@dataclass(frozen=True)
class Room:
    """The bytes that the system and the other servers leave.

    Servers that unload when idle count too, since any of them may be awake.
    """

    ram: int
    vram: int
    built_in: bool = False  # the GPU goes on into RAM once its own memory is full

    def placement(self, demand: MemoryDemand) -> Placement | None:
        """Divide a demand between the GPU and the CPU. None if there is nothing to divide."""
        if self.vram <= 0 or self.built_in:
            return None
        return footprint.place(demand.shapes["model"], demand.needs, self.vram)

    def vram_taken_by(self, demand: MemoryDemand) -> int:
        moved = self.moved_to_the_gpu(demand)
        return moved + demand.needs.untouched if moved else 0

    def moved_to_the_gpu(self, demand: MemoryDemand) -> int:
        if self.built_in:
            return min(self.vram, demand.needs.total - demand.needs.checkpoints)
        placement = self.placement(demand)
        return placement.on_gpu if placement else 0

    def ram_left_by(self, demand: MemoryDemand) -> int:
        """Return the RAM that a demand leaves, which is negative if it does not fit."""
        return self.ram - demand.needs.total + self.moved_to_the_gpu(demand)


def room_for(host: Host, engine: EngineSpec, others: list[MemoryDemand]) -> Room:
    """Work out the room for a server on that engine, once the others have taken theirs."""
    ram = host.facts.memory.total - FOR_THE_SYSTEM
    vram_taken = 0
    for other in others:
        room = _room(host, other.engine, ram, vram_taken)
        ram = room.ram_left_by(other)
        vram_taken += room.vram_taken_by(other)
    return _room(host, engine, ram, vram_taken)


def shapes_of(models: Mapping[Role, Model | None]) -> Shapes | None:
    """Read the shapes of a server's models. None without the main one, or if any is unreadable."""
    if not models["model"]:
        return None
    try:
        return {role: Shape.of(model) for role, model in models.items() if model}
    except (Failure, OSError):  # the engine has the last word on a file
        return None


def fit_together(host: Host, demands: list[MemoryDemand]) -> bool:
    """Whether all can be loaded at once, each with as much on the GPU as it has when alone."""
    ram_left = host.facts.memory.total - FOR_THE_SYSTEM
    vram_taken = 0
    for demand in demands:
        alone = room_for(host, demand.engine, [])
        on_gpu = alone.vram_taken_by(demand)
        ram_left -= demand.needs.total - alone.moved_to_the_gpu(demand) + demand.prompt_cache
        vram_taken += on_gpu
        if on_gpu and vram_taken > alone.vram:
            return False
    return ram_left >= 0


def neighbours(host: Host, name: str, only_lasting: bool = False) -> Iterator[MemoryDemand]:
    """Yield each other server whose model is on the host, or only those that no door unloads."""
    acquired = [(key, model.acquired_at) for key, model in host.state.models.items()]
    for other, demand in _demands(host, (*host.spec.servers, *acquired)).items():
        gives_way = host.spec.door is not None and not demand.settings.pinned
        if other != name and not (only_lasting and gives_way):
            yield demand


@lru_cache(maxsize=1)
def _demands(host: Host, known: tuple[object, ...]) -> dict[str, MemoryDemand]:
    """Every server asks about all the others, so they are read again only if `known` changes."""
    demands = {}
    for name, settings in host.spec.servers.items():
        models = {role: find_model(host, settings.sources(role)) for role in ROLES}
        if shapes := shapes_of(models):
            demands[name] = MemoryDemand(settings, host.engine_of(name), shapes)
    return demands


def with_bounded_caches(host: Host, room: Room, demand: MemoryDemand) -> ServerSpec:
    """Set `cache_ram` and `checkpoints`, where the engines' own limits would be too much.

    Both fill over days. Of the memory that is left, the chat servers share half for prompts and a
    quarter for checkpoints, and the rest is for builds.
    """
    chat_servers = sum(1 for server in host.spec.servers.values() if server.kind == "chat")
    spare = max(0, room.ram_left_by(demand)) // max(1, chat_servers)
    settings = _with_bounded_prompt_cache(demand.settings, spare // 2)
    in_effect = demand.in_effect
    one_each = footprint.checkpoint_bytes(demand.shapes["model"], in_effect, demand.engine_name)
    if in_effect.checkpoints is not None or not one_each:
        return settings
    count = footprint.FEWEST_CHECKPOINTS + spare // 4 // one_each
    if count >= USUAL_CHECKPOINTS:
        return settings
    return replace(settings, checkpoints=_down_to_power_of_two(count))


def _with_bounded_prompt_cache(settings: ServerSpec, share: int) -> ServerSpec:
    set_by_hand = settings.cache_ram is not None or {"-cram", "--cache-ram"} & set(settings.args)
    if set_by_hand or share // MIB >= USUAL_PROMPT_CACHE:
        return settings
    return replace(settings, cache_ram=_down_to_power_of_two(share // MIB))


def with_placement(room: Room, demand: MemoryDemand) -> ServerSpec:
    """Set how many layers go on the GPU, unless the user has placed anything by hand."""
    placement = room.placement(demand)
    if placement is None or _is_placed_by_hand(flags.lifted(demand.settings)):
        return demand.settings
    return replace(
        demand.settings, gpu_layers=placement.gpu_layers, cpu_moe_layers=placement.cpu_moe_layers
    )


def _is_placed_by_hand(settings: ServerSpec) -> bool:
    return (
        settings.gpu_layers is not None
        or settings.cpu_moe_layers is not None
        or bool(settings.override_tensors)
        or any(word in PLACING_FLAGS for word in settings.args)
    )


def _room(host: Host, engine: EngineSpec, ram: int, vram_taken: int) -> Room:
    cards = cards_for(engine.backend, host.facts.gpus)
    discrete = [card for card in cards if not card.integrated]
    vram = sum(card.memory for card in discrete or cards)
    return Room(ram, max(0, vram - vram_taken), built_in=bool(cards) and not discrete)


def _down_to_power_of_two(number: int) -> int:
    """Round down, so that a few pages more or less after a reboot restart nothing. 0 stays 0."""
    return 1 << (number.bit_length() - 1) if number else 0
