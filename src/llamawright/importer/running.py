"""The servers that are running on a machine, whatever started them."""

from llamawright.agent.spec.answers import RunningServer
from llamawright.importer import containers
from llamawright.importer.invocation import Container, Invocation
from llamawright.importer.presets import with_its_presets
from llamawright.importer.surroundings import Surroundings
from llamawright.importer.words import UNKNOWN, unmarked

NAMES = {
    "--rerank": "rerank",
    "--reranking": "rerank",
    "--embedding": "embed",
    "--embeddings": "embed",
}


def invocations_of(servers: list[RunningServer]) -> list[Invocation]:
    invocations = []
    for server in servers:
        invocations += with_its_presets(_invocation(server), Surroundings(given=server.files))
    return invocations


def _invocation(server: RunningServer) -> Invocation:
    args = [*map(unmarked, server.args), "--port", str(server.port)]
    ports = [port for mapping in server.published or () for port in containers.published(mapping)]
    container = Container("", server.volumes, ports, shares_the_network=server.published is None)
    invocation = Invocation(
        args=args,
        origin=server.program,
        environment=server.environment,
        folder=server.folder or f"{UNKNOWN}(its folder)",
        container=container if server.volumes or server.published is not None else None,
        backend=server.backend or "auto",
    )
    invocation.notes.append(f"This is process {server.pid}, {server.program}.")
    invocation.name = next((NAMES[flag] for flag in NAMES if flag in args), invocation.name)
    if not server.is_readable:
        invocation.lacks("Its environment, which takes root,")
    if server.published is not None:
        invocation.notes.append("It has a network of its own, so stop it before `provision`.")
    if server.cpus:
        cpus = ",".join(map(str, server.cpus))
        wrapper = f"wrapper: [taskset, -c, '{cpus}']"
        invocation.notes.append(f"It is kept to some CPUs. To keep that: `{wrapper}`.")
    if server.starter == "llama-swap":
        invocation.may_have_a_key = invocation.may_be_private = True
        invocation.notes.append("llama-swap started it. For all its models, import that file.")
    return invocation
