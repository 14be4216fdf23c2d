"""Whether each server's model can run here, from its header and before a download or compile."""

from ..builds.store import architectures_of
from ..engines import conflicts, defaults
from ..errors import BadInput
from ..generations.candidate import Wanted, from_host_file
from ..host import Host
from ..models import footprint, peek
from ..models.footprint import Shapes
from ..sizing import batches
from ..sizing.room import Tenant, room_for
from ..system.files import MIB, size_text
from .queries import CheckFit

OVERRIDE = "To try it all the same, add --force."


def check(host: Host, asked: CheckFit) -> None:
    """Warn of settings that conflict, and refuse what cannot run.

    A server that is running as its settings say has shown that it fits.
    """
    everyone = from_host_file(host, hub_token=asked.hub_token)
    changed = [wanted for wanted in everyone if not wanted.is_serving()]
    if not changed:
        return
    tenants = {wanted.name: _tenant(wanted) for wanted in everyone}
    for wanted in changed:
        tenant = tenants[wanted.name]
        for remark in _remarks(wanted, tenant):
            host.reporter.warn(f"`{wanted.name}`: {remark}.")
        if asked.force:
            continue
        _require_settings_that_start(wanted)
        for role, sources in wanted.sources.items():
            if tenant is None or role not in tenant.shapes:
                peek.require_a_source(host, sources, asked.hub_token)
        if tenant is None:
            continue
        _require_engine_to_read(wanted, tenant.shapes)
        if wanted.incumbent is None or wanted.has_new_choices():
            others = {name: each for name, each in tenants.items() if each and name != wanted.name}
            _check_room(host, wanted.name, tenant, others)


def require_architecture(wanted: Wanted) -> None:
    """Refuse a model that is yet to be fetched, if the finished build cannot read it."""
    if not wanted.models_to_get():
        return
    if tenant := _tenant(wanted):
        _require_engine_to_read(wanted, tenant.shapes)


def _tenant(wanted: Wanted) -> Tenant | None:
    """Return the server as the memory estimate sees it, if its model's header can be read."""
    shapes = {}
    for role, sources in wanted.sources.items():
        if shape := peek.shape_of(wanted.host, sources, wanted.hub_token):
            shapes[role] = shape
    if "model" not in shapes:
        return None
    weights = sum(shape.size for shape in shapes.values())
    settings = defaults.with_defaults(wanted.settings, wanted.engine, wanted.host.facts, weights)
    settings = batches.with_batch_for_whole_texts(settings, wanted.engine, shapes["model"])
    return Tenant(settings, wanted.engine, shapes)


def _remarks(wanted: Wanted, tenant: Tenant | None) -> list[str]:
    trained_context = tenant.shapes["model"].trained_context if tenant else 0
    remarks = list(conflicts.among_settings(wanted.settings, wanted.engine))
    remarks += conflicts.with_the_host(wanted.settings, wanted.host.facts, trained_context)
    if tenant is None:
        return remarks
    twice = footprint.locked_twice(tenant.shapes["model"], tenant.in_effect, tenant.engine_name)
    if twice:
        remarks.append(
            f"locking a mapped model holds {size_text(twice)} twice, "
            "which `load_mode: none` would not"
        )
    return remarks


def _require_settings_that_start(wanted: Wanted) -> None:
    """Refuse what the engine would, unless the build in service has shown otherwise."""
    refusals = list(conflicts.refusals(wanted.settings, wanted.engine))
    if incumbent := wanted.incumbent:
        disproved = set(conflicts.refusals(incumbent.settings, incumbent.engine))
        refusals = [refusal for refusal in refusals if refusal not in disproved]
    if refusals:
        raise BadInput(
            f"`{wanted.name}` would not start: {'; '.join(refusals)}.",
            f"Change that, or give the server the other engine. {OVERRIDE}",
        )


def _require_engine_to_read(wanted: Wanted, shapes: Shapes) -> None:
    engine = wanted.recipe.engine
    build = wanted.finished_build()
    known = architectures_of(wanted.host, build) if build else []
    for role, shape in shapes.items():
        if not all(map(engine.knows_tensor_type, shape.header.types)):
            raise BadInput(
                f"The {role} of `{wanted.name}` has a quantisation "
                "that only the other engine reads.",
                f"Change `engine.name`, or choose another file. {OVERRIDE}",
            )
        if build and known and role != "mmproj" and shape.architecture not in ("", *known):
            raise BadInput(
                f"{engine.name} {build.label} lacks the architecture "
                f"`{shape.architecture}` of `{wanted.name}`.",
                f"{_way_to_a_newer_engine(wanted.host)}, or try the other engine. {OVERRIDE}",
            )


def _way_to_a_newer_engine(host: Host) -> str:
    if host.state.incumbents():
        return "Run rebuild, which takes the newest commit"
    return "Use a newer source"


def _check_room(host: Host, name: str, tenant: Tenant, others: dict[str, Tenant]) -> None:
    if tenant.engine.backend != "cpu" and not any(card.memory for card in host.facts.gpus):
        return  # the card's size is unknown
    always_beside_it = [others[other] for other in others if _is_beside(host, name, other)]
    left = room_for(host, tenant.engine, always_beside_it).ram_left_by(tenant)
    if left < 0:
        raise _too_large(name, tenant, space=tenant.needs.total + left)

    left = room_for(host, tenant.engine, list(others.values())).ram_left_by(tenant)
    prompt_cache = (tenant.in_effect.cache_ram or 0) * MIB
    if left < 0:
        tell = host.reporter.note if host.spec.door else host.reporter.warn
        tell(f"`{name}` fits only while other servers are unloaded: {size_text(-left)} is lacking.")
    elif prompt_cache > left:
        host.reporter.warn(
            f"`{name}`: `cache_ram` will grow to {size_text(prompt_cache)}, "
            f"and {size_text(left)} is left for it."
        )


def _is_beside(host: Host, name: str, other: str) -> bool:
    """Whether the other server will be loaded whenever this one is."""
    servers = host.spec.servers
    if host.spec.door:
        return servers[other].pinned
    return not (servers[name].idle_unload or servers[other].idle_unload)


def _too_large(name: str, tenant: Tenant, space: int) -> BadInput:
    needs = tenant.needs
    longest = footprint.longest_context(tenant.shapes, tenant.in_effect, tenant.engine_name, space)
    choose = f"Set `context: {longest}` or less, or choose" if longest else "Choose"
    return BadInput(
        f"`{name}` needs about {size_text(needs.total)} ({size_text(needs.weights)} of weights, "
        f"{size_text(needs.cache)} of KV cache), "
        f"and the host has {size_text(max(0, space))} for it.",
        f"{choose} a smaller quantisation; the advise task lists what fits. {OVERRIDE}",
    )
