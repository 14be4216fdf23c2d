"""The manual's commands, run as they are written."""

import re
import subprocess

from tests.lab.controller import CHECKOUT, Controller, Result


def blocks_under(heading: str, page: str = "docs/runbooks.md") -> list[str]:
    sections = re.split(r"^#+ (.*)\n\n", (CHECKOUT / page).read_text(), flags=re.MULTILINE)
    return re.findall(r"```sh\n(.*?)```", sections[sections.index(heading) + 1], re.DOTALL)


def follow(controller: Controller, block: str, expect: int = 0, **variables: object) -> Result:
    """In the controller's folder, as if that were the checkout."""
    if not (controller.folder / "inv").exists():
        (controller.folder / "inv").symlink_to(CHECKOUT / "inv")
    environment = controller.environment | {name: str(value) for name, value in variables.items()}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen(["bash", "-ec", block], cwd=controller.folder, env=environment, text=True, **pipes)
    return controller.finish(process, expect)
