"""Where a secret comes from. Host files name the place and never hold the value."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from llamawright.agent.errors import BadInput
from llamawright.agent.spec.settings import setting

COMMAND_TIMEOUT_SECONDS = 120


@dataclass(frozen=True, kw_only=True)
class Secret:
    env: str | None = setting(
        "The environment variable that holds it, on the machine where you type.", None
    )
    file: Path | None = setting("The file that holds it, on the machine where you type.", None)
    command: str | None = setting(
        "A shell command that prints it, on the machine where you type.", None
    )

    def reveal(self, purpose: str) -> str:
        """Read the secret. `purpose` is what errors call it."""
        value = self._read(purpose).strip()
        if not value:
            cause = f"The {purpose} is missing: {self._place()} is empty or not set."
            raise BadInput(cause, self._how_to_give_it())
        if not value.isprintable():
            cause = f"The {purpose} has several lines or control characters."
            raise BadInput(cause, "Keep only the secret.")
        return value

    def _how_to_give_it(self) -> str:
        if self.env:
            return (
                f"Run `read -rs {self.env} && export {self.env}`, and paste it. Or keep it in a "
                "file, and name that in the host file with `{file: PATH}` in place of `env`."
            )
        return "Write it into that file." if self.file else "Correct the command in the host file."

    def _place(self) -> str:
        if self.env:
            return f"${self.env}"
        return str(self.file) if self.file else "its command's output"

    def _read(self, purpose: str) -> str:
        try:
            if self.env:
                return os.environ.get(self.env, "")
            if self.file:
                return self.file.read_text(encoding="utf-8-sig")
            return subprocess.check_output(
                self.command or "", shell=True, text=True, timeout=COMMAND_TIMEOUT_SECONDS
            )
        except (OSError, UnicodeError, subprocess.SubprocessError) as error:
            cause = f"Cannot read the {purpose}: {error}"
            raise BadInput(cause, "Correct it in the host file.") from None
