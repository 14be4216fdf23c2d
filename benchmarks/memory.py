"""The memory estimate over a real server's memory, on both engines, for each model that is given."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.lab import memory
from tests.lab.engines import ARCHIVES, COMPILE_PATIENCE, repository
from tests.lab.image import with_the_guests_libraries
from tests.lab.ssh_host import ROOT, ssh_host
from tests.lab.under_test import EngineUnderTest


def measure(engine: EngineUnderTest) -> None:
    usual = [memory.usage(engine, context, kind, log=subprocess.DEVNULL) for context, kind in memory.CASES]
    locked = memory.usage(engine, 4096, "f16", log=subprocess.DEVNULL, load_mode="mmap+mlock")
    ratios = {
        "over what is in use": [usage.estimate / (usage.peak - usage.unread) for usage in usual],
        "over the resident peak": [usage.estimate / usage.peak for usage in usual],
        "locked, over the resident peak": [locked.estimate / locked.peak],
    }
    for title, values in ratios.items():
        figures = " ".join(f"{value:.3f}" for value in values)
        print(f"{engine.dialect}, {engine.model.name}, {title}: {figures}", flush=True)


def main() -> None:
    sources = {repository(name): f"/srv/{name}" for name in ARCHIVES}
    with tempfile.TemporaryDirectory() as folder, ssh_host(Path(folder), binds=sources) as box:
        (box.folder / "playbooks").mkdir()
        (box.folder / "playbooks/provision.yaml").write_text("steps: [toolchain, build]")
        box.patience = COMPILE_PATIENCE
        for name in ARCHIVES:
            box.write(engine={"name": name, "source": f"/srv/{name}"})
            box.run("provision")
            (binary,) = box.guest.root.glob(f"{ROOT[1:]}/builds/{name}-*/bin/llama-server")
            for model in map(Path, sys.argv[1:]):
                measure(EngineUnderTest(name, with_the_guests_libraries(binary), model.resolve()))


if __name__ == "__main__":
    main()
