"""What a server's unit starts: it checks the CPU, then becomes the generation that should run.

Its start-up counts as downtime, so it imports little.
"""

import json
import os
import sys

from ..errors import Failure
from ..hardware.resources import read_memory
from ..models.reference import parts_of
from ..store import codec, slot_files
from ..store.layout import Layout
from ..store.programs import CANNOT_RUN, TRIALS, TrialOrder, argv_of, features_lost, service_of
from ..store.standing import SPINS, Standing
from ..store.state import Generation, load_state
from ..system import engine_log, free_pages, page_cache, priority

WORTH_READING_AHEAD = 256 << 20
# With these the engine decides which node holds each page, or leaves some unread or uncached.
OWN_READING_FLAGS = {"--numa", "--defer-experts", "-dio", "--direct-io", "dio"}


def launch(layout: Layout, service: str) -> int:
    if service in TRIALS:
        order = codec.decode(TrialOrder, json.loads(layout.trial(service).read_bytes()))
        return _become(layout, order.generation, order.port, order.standing)
    try:
        state = load_state(layout)
    except Failure as failure:
        return _refuse(str(failure))
    for name, server in state.servers.items():
        if service_of(name) != service or not server.generation_to_run:
            continue
        if server.stopped:
            return _refuse(
                "This server was stopped by its owner. Start it with `llamawright start`."
            )
        return _become(layout, state.generations[server.generation_to_run])
    return _refuse("This server has nothing to run yet. Run `llamawright provision`.")


def _become(
    layout: Layout,
    generation: Generation,
    trial_port: int | None = None,
    standing: Standing | None = None,
) -> int:
    if lost := ", ".join(features_lost(generation.build)):
        return _refuse(f"The CPU no longer has {lost}, which this build uses: it needs a rebuild.")
    # No LLAMA_ARG_* variable or config file in a home folder may override what was proved.
    home = os.environ.get("CACHE_DIRECTORY", str(layout.run))
    environment = {"PATH": os.environ.get("PATH", os.defpath), "HOME": home}
    environment |= generation.environment
    environment.pop(SPINS, None)  # which earlier releases stored
    if files := files_to_read_ahead(generation, read_memory().available):
        page_cache.read_ahead(files)
        if free_pages.are_reported():
            free_pages.fetch_for(os.getpid(), lambda: read_memory().available)
    standing = standing or Standing.at_launch(generation)
    priority.take(standing.nice)
    environment |= standing.environment | generation.settings.environment
    argv = [*generation.settings.wrapper, *argv_of(layout, generation, trial_port)]
    argv += slot_files.flags_for(layout, generation)
    os.chdir(home)
    engine_log.keep_text_out()
    try:
        return os.execvpe(argv[0], argv, environment)
    except OSError as error:
        return _refuse(f"Cannot run {argv[0]}: {error.strerror}.")


def files_to_read_ahead(generation: Generation, available: int) -> list[str]:
    """An engine reads one piece at a time, which leaves most of an SSD's speed unused."""
    model = generation.repacked or generation.model
    # A wrapper may place the pages too, as numactl does.
    if generation.settings.wrapper or OWN_READING_FLAGS & set(generation.arguments):
        return []
    return parts_of(model.path) if WORTH_READING_AHEAD <= model.size <= available else []


def _refuse(why: str) -> int:
    print(why, file=sys.stderr)
    return CANNOT_RUN
