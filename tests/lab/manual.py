"""Somebody who follows the manual: its commands are run as they are written, and in order."""

import re
import shlex
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import yaml

from tests.lab import warm
from tests.lab.controller import CHECKOUT, Controller, Result, merged

VARIES = re.compile(r"\b[0-9a-f]{7}\b|\b\d[\d.,]*\b")  # a commit, or a number


def blocks_of(page: str, language: str) -> list[str]:
    text = (CHECKOUT / "docs" / f"{page}.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def missing_line(shown: list[str], printed: str) -> str | None:
    """The first of the manual's lines that was not printed, in that order. `...` is any text."""
    remaining = iter(" ".join(line.split()) for line in printed.splitlines())
    for line in shown:
        pieces = VARIES.sub("\0", " ".join(line.split())).split("...")
        pattern = ".*".join(map(re.escape, pieces)).replace("\0", r"[\da-f.,]+")
        if line not in ("", "...") and not any(
            re.fullmatch(rf"{pattern}( \(\d[\w ]*s\))?", each) for each in remaining
        ):
            return line
    return None


class Reader:
    """Types in the controller's folder, as if that were the checkout.

    `examples` has what the lab offers in place of each of the manual's addresses and names.
    """

    def __init__(self, controller: Controller, examples: dict[str, object] | None = None) -> None:
        self.examples = {example: str(real) for example, real in (examples or {}).items()}
        self.after_each_command: Callable[[], None] = lambda: None
        self.sit_at(controller)

    def sit_at(self, controller: Controller) -> None:
        self.controller = controller
        python = shlex.join([warm.python_for(controller.environment), *warm.INVOKE])
        inv = controller.folder / "inv"  # the real one would start a cold Python each time
        inv.write_text(f'#!/bin/sh\n[ "$1" = --help ] && shift\nLLAMAWRIGHT_COMMAND=./inv exec {python} "$@"\n')
        inv.chmod(0o755)

    def type(self, text: str, expect: int = 0) -> str:
        """Run one or more commands, and return all that they print."""
        commands = self._for_the_lab(text).replace("\\\n", "").splitlines()
        if not all(command.startswith("./inv ") for command in commands):
            commands = ["\n".join(commands)]  # a script, whose lines share variables
        printed = ""
        for command in commands:
            printed += self._run(command, expect if command is commands[-1] else 0).out
            self.after_each_command()
        return printed

    def edit(self, settings: str | dict) -> None:
        """Add settings to the host file. None takes one out."""
        changes = yaml.safe_load(self._for_the_lab(settings)) if isinstance(settings, str) else settings
        file = self.controller.file
        file.write_text(yaml.safe_dump(merged(yaml.safe_load(file.read_text()), changes), sort_keys=False))

    @contextmanager
    def page(self, name: str) -> Iterator[Callable[..., str]]:
        """Give a function that types the next block of that how-to page. None may be left out."""
        blocks = blocks_of(f"how-to/{name}", "sh")
        yield lambda expect=0: self.type(blocks.pop(0), expect)
        assert not blocks, f"{name} has commands that were not run"

    def replay(self, transcript: str, expect: int = 0) -> str:
        """Type a transcript's command, and hold what it prints to the rest."""
        command, *shown = transcript.splitlines()
        printed = as_in_the_manual = self.type(command.removeprefix("$ "), expect)
        for example, real in self.examples.items():
            as_in_the_manual = as_in_the_manual.replace(real, example)
        print(command, as_in_the_manual, sep="\n")  # to copy from, when the manual is out of date
        assert missing_line(shown, as_in_the_manual) is None
        return printed

    def _for_the_lab(self, text: str) -> str:
        for example, real in self.examples.items():
            text = text.replace(example, real)
        return text

    def _run(self, script: str, expect: int) -> Result:
        controller = self.controller
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        argv = ["bash", "-ec", f"exec 2>&1\n{script}"]
        process = subprocess.Popen(argv, cwd=controller.folder, env=controller.environment, text=True, **pipes)
        result = controller.finish(process, expect)
        assert "Traceback" not in result.out and "This is a bug" not in result.out, result.out
        return result
