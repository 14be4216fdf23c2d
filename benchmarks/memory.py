"""The memory estimate over a real server's peak, on both engines, for each model that is given."""

import sys
import tempfile
from pathlib import Path

from tests.lab import memory
from tests.lab.contract import EngineUnderTest
from tests.lab.engines import ARCHIVES, COMPILE_PATIENCE, repository
from tests.lab.image import with_the_guests_libraries
from tests.lab.ssh_host import ROOT, ssh_host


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
                engine = EngineUnderTest(name, with_the_guests_libraries(binary), model.resolve())
                ratios = (f"{memory.estimate_over_peak(engine, *case):.3f}" for case in memory.CASES)
                print(name, model.name, *ratios, flush=True)


if __name__ == "__main__":
    main()
