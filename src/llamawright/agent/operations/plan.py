"""How the host file differs from the host: setting by setting, and in each server's command."""

import json
from contextlib import suppress
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from ..engines import flags
from ..engines.engine import Option, Spelling
from ..errors import Failure
from ..generations.candidate import FILE_FLAGS, Models, Wanted, from_host_file
from ..host import Host
from ..models.store import find_model, title_of
from ..servers import access
from ..servers.switch import departed
from ..spec import Spec
from ..spec.addresses import addresses_of, needs_key
from ..spec.answers import CommandChange, Difference, Differences
from ..spec.settings import rules_of
from ..store import codec
from ..store.applied import load_setup
from ..store.programs import argv_of
from ..store.state import KEY_FLAG, Generation, is_set_up
from .queries import Compare, Departed

Values = dict[str, str]
OF_A_GENERATION = ("engine", "servers")  # a rollback can leave these unlike the stored file
SUFFIXES = {"size": "M", "duration": "s"}


def differences(host: Host, asked: Compare) -> Differences:
    now = _of_the_host(_stored_spec(host))
    wanted = _of_the_host(host.spec)
    commands = {}
    for server in from_host_file(host):
        incumbent = host.state.incumbent(server.known_as)
        now |= _of_a_server(server.name, incumbent) if incumbent else {}
        wanted |= _of_a_server(server.name, server)
        command = _command_of(host, incumbent)
        if server.known_as != server.name or not server.is_serving():
            commands[server.name] = CommandChange(command, _wanted_command(server, command))
    for name in departed(host):
        if incumbent := host.state.incumbent(name):
            now |= _of_a_server(name, incumbent)
            commands[name] = CommandChange(_command_of(host, incumbent), ())
    changed = [key for key in now | wanted if now.get(key) != wanted.get(key)]
    return Differences(
        [Difference(key, now.get(key), wanted.get(key)) for key in changed],
        {name: change for name, change in commands.items() if change.now != change.wanted},
    )


def _stored_spec(host: Host) -> Spec | None:
    with suppress(Failure):
        if is_set_up(host.layout):
            return load_setup(host.layout).spec
    return None


def _of_the_host(spec: Spec | None) -> Values:
    if spec is None:
        return {}
    values = _values(spec, "", leaving_out=OF_A_GENERATION)
    for name, server in spec.servers.items():
        in_generations = _values(server.of_a_generation(), f"servers.{name}.")
        own = _values(replace(server, engine=None), f"servers.{name}.")
        values |= {key: value for key, value in own.items() if key not in in_generations}
    return values


def _of_a_server(name: str, server: Generation | Wanted) -> Values:
    place = f"servers.{name}."
    return _values(server.settings, place) | _values(server.engine, f"{place}engine.")


def _values(block: Any, prefix: str, leaving_out: tuple[str, ...] = ()) -> Values:
    """A block's settings that are not at their defaults, by their paths."""
    values: Values = {}
    for declared in fields(block):
        value = getattr(block, declared.name)
        if "rules" not in declared.metadata or declared.name in leaving_out:
            continue
        if value is None or value == declared.default or value == {}:
            continue
        key = prefix + declared.name
        if is_dataclass(value):
            values |= _values(value, f"{key}.") or {key: "set"}
        elif isinstance(value, dict) and all(map(is_dataclass, value.values())):
            for name, inner in value.items():
                values |= _values(inner, f"{key}.{name}.") or {f"{key}.{name}": "set"}
        elif rules_of(declared).private:
            values[key] = f"{len(value)} characters ({codec.fingerprint(value)[:6]})"
        else:
            values[key] = _written(value) + SUFFIXES.get(rules_of(declared).unit or "", "")
    return values


def _written(value: Any) -> str:
    if isinstance(value, tuple):
        items = ", ".join(map(_written, value))
        return items if len(value) == 1 else f"[{items}]"
    if is_dataclass(value):
        settings = _values(value, "")
        return next(iter(settings.values())) if len(settings) == 1 else json.dumps(settings)
    return value if isinstance(value, str) else codec.dumps(value)


def _command_of(host: Host, generation: Generation | None) -> Spelling:
    if generation is None:
        return ()
    program, *arguments = argv_of(host.layout, generation)
    return (*generation.settings.wrapper, Path(program).name, *arguments)


def _wanted_command(wanted: Wanted, now: Spelling) -> Spelling:
    """No binary is asked, so a flag has the spelling in use, or else the likeliest."""
    address = addresses_of(wanted.settings).process
    words = ["llama-server", "--host", address.listen, "--port", str(address.port)]
    models: Models = {}
    for role, sources in wanted.sources.items():
        if model := find_model(wanted.host, sources):
            models[role] = model
        words += [FILE_FLAGS[role], model.path if model else title_of(sources[0])]
    if needs_key(wanted.settings):
        words += [KEY_FLAG, str(access.key_file(wanted.host, wanted.name))]
    options = wanted.options(wanted.in_effect(models) if "model" in models else wanted.settings)
    spelt = flags.words_of(_spelling_of(option, now) for option in options if option.spellings)
    return (*wanted.settings.wrapper, *words, *wanted.naming, *wanted.at_home(spelt))


def _spelling_of(option: Option, now: Spelling) -> Spelling:
    groups = flags.by_flag(now)
    same = [each for each in option.spellings if each and set(flags.by_flag(each)) <= set(groups)]
    alike = [each for each in option.spellings if each and each[0] in now]
    return (*same, *alike, *option.spellings)[0]


def departed_servers(host: Host, asked: Departed) -> list[str]:
    return [name for name in departed(host) if host.state.incumbent(name)]
