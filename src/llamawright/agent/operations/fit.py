"""Whether each server's model can run here, found from its header before any long download or compile."""

from ..builds.store import architectures_of
from ..candidates.candidate import Wanted, from_host_file
from ..engines import conflicts, defaults
from ..errors import BadInput
from ..host import Host
from ..models import footprint, peek
from ..models.footprint import Shapes
from ..sizing.room import Tenant, room_for
from ..system.files import MIB, size_text

OVERRIDE = "To try it all the same, add --force."


def check(host: Host) -> None:
    """A server that is running as its settings say has shown that it fits."""
    everyone = from_host_file(host)
    if not (changed := [wanted for wanted in everyone if not wanted.is_serving()]):
        return
    tenants = {wanted.name: tenant for wanted in everyone if (tenant := _tenant(wanted))}
    for wanted in changed:
        tenant = tenants.get(wanted.name)
        remarks = [
            *conflicts.among_settings(wanted.settings, wanted.engine),
            *conflicts.with_the_host(
                wanted.settings, host.facts, tenant.shapes["model"].trained_context if tenant else 0
            ),
        ]
        if tenant and (twice := footprint.locked_twice(tenant.shapes["model"], tenant.in_effect, tenant.engine_name)):
            remarks.append(f"locking a mapped model holds {size_text(twice)} twice, which `load_mode: none` would not")
        for remark in remarks:
            host.reporter.warn(f"`{wanted.name}`: {remark}.")
        if tenant and not host.arguments.force:
            _require_engine_to_read(wanted, tenant.shapes)
            if wanted.has_new_choices() or not host.state.incumbent(wanted.name):
                _require_room(
                    host, wanted.name, tenant, [each for name, each in tenants.items() if name != wanted.name]
                )


def require_architecture(wanted: Wanted) -> None:
    """Only a finished build tells which it has."""
    if wanted.models_to_get() and (tenant := _tenant(wanted)):
        _require_engine_to_read(wanted, tenant.shapes)


def _tenant(wanted: Wanted) -> Tenant | None:
    found = {
        role: peek.shape_of(wanted.host, sources, wanted.host.arguments.hf_token)
        for role, sources in wanted.sources.items()
    }
    shapes = {role: shape for role, shape in found.items() if shape}
    settings = defaults.with_defaults(
        wanted.settings, wanted.engine, wanted.host.facts, sum(s.size for s in shapes.values())
    )
    return Tenant(settings, wanted.engine, shapes) if "model" in shapes else None


def _require_engine_to_read(wanted: Wanted, shapes: Shapes) -> None:
    engine, build = wanted.recipe.engine, wanted.finished_build()
    known = architectures_of(wanted.host, build) if build else []
    for role, shape in shapes.items():
        if not all(map(engine.knows_tensor_type, shape.header.types)):
            cause = f"The {role} of `{wanted.name}` has a quantisation that only the other engine reads."
            raise BadInput(cause, f"Change `engine.name`, or choose another file. {OVERRIDE}")
        if build and known and role != "mmproj" and shape.architecture not in ("", *known):
            newer = (
                "Run rebuild, which takes the newest commit" if wanted.host.state.incumbents() else "Use a newer source"
            )
            raise BadInput(
                f"{engine.name} {build.label} lacks the architecture `{shape.architecture}` of `{wanted.name}`.",
                f"{newer}, or try the other engine. {OVERRIDE}",
            )


def _require_room(host: Host, name: str, tenant: Tenant, others: list[Tenant]) -> None:
    if tenant.engine.backend != "cpu" and not any(card.memory for card in host.facts.gpus):
        return  # the card's size is unknown
    awake = [each for each in others if not each.settings.idle_unload] if not tenant.settings.idle_unload else []
    room, needs, settings = room_for(host, tenant.engine, awake), tenant.needs, tenant.in_effect
    if (left := room.ram_left_by(tenant)) < 0:
        space = needs.total + left
        longest = footprint.longest_context(tenant.shapes, settings, tenant.engine_name, space)
        shorter = f"Set `context: {longest}` or less, or choose" if longest else "Choose"
        raise BadInput(
            f"`{name}` needs about {size_text(needs.total)} ({size_text(needs.weights)} of weights, "
            f"{size_text(needs.cache)} of KV cache), and the host has {size_text(max(0, space))} for it.",
            f"{shorter} a smaller quantisation; the advise task lists what fits. {OVERRIDE}",
        )
    if (left := room_for(host, tenant.engine, others).ram_left_by(tenant)) < 0:
        host.reporter.warn(f"`{name}` fits only while other servers are unloaded: {size_text(-left)} is lacking.")
    elif (asked := (settings.cache_ram or 0) * MIB) > left:
        host.reporter.warn(
            f"`{name}`: `cache_ram` will grow to {size_text(asked)}, and {size_text(left)} is left for it."
        )
