"""Live progress and questions, on standard error. With no terminal there is no colour, bar or prompt."""

import getpass
import io
import re
import sys
import time
from collections.abc import Callable

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from llamawright.agent.errors import Failure
from llamawright.agent.progress import ProgressUnit
from llamawright.agent.system.files import size_text

STEP_WIDTH = 13
LOGGED_EVERY = 30  # seconds between progress lines, when there is no terminal


def plain(content: str, style: str = "") -> Text:
    """Words from a host or a model are never markup, nor escape codes."""
    return Text(re.sub(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", content), style)


def console_for(stderr: bool) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper) and stream.errors in ("strict", "surrogateescape"):
        stream.reconfigure(errors="replace")  # a locale may lack a name's letters, or a sparkline's
    attended = stream.isatty()
    return Console(
        stderr=stderr,
        soft_wrap=True,
        highlight=False,
        force_terminal=attended,
        width=None if attended else 200,
    )


class Terminal:
    _prefix = ""

    def __init__(self, quiet: bool = False) -> None:
        self.console = console_for(stderr=True)
        self.quiet = quiet  # for cron: a step that changed nothing is not mentioned
        self._live: Live | None = None
        self._spinner = Spinner("dots", style="cyan")
        self._step = ""
        self._step_began = self._label_began = self._logged = time.monotonic()
        self._label = ""
        self._step_spoke = False

    def begin(self, step: str) -> None:
        self._step, self._step_began, self._label = step, time.monotonic(), ""
        self._step_spoke = False
        if self.console.is_terminal:
            self.progress("looking")

    def end(self, step: str, changes: list[str], dry: bool) -> None:
        self.stop()
        seconds = time.monotonic() - self._step_began
        if changes:
            mark, style, summary = ("~", "yellow", "would ") if dry else ("+", "green", "")
            took = f" ({duration(seconds)})" if seconds >= 2 and not dry else ""
            self._line(mark, style, step, summary + "; ".join(changes) + took)
        elif not self.quiet and not self._step_spoke:
            self._line("=", "dim", step, "nothing to change")
        self._step = ""

    def note(self, text: str) -> None:
        self._line(" ", "dim", self._step, text)

    def warn(self, text: str) -> None:
        self._line("!", "yellow", self._step, text)

    def debug(self, text: str) -> None:
        self.console.print(plain(text, "dim"))

    def progress(
        self, label: str, done: int = 0, total: int = 0, unit: ProgressUnit = "items"
    ) -> None:
        now, fresh = time.monotonic(), label != self._label
        if fresh:
            self._label, self._label_began = label, now
        amount = (
            ""
            if not total
            else f"{size_text(done)} of {size_text(total)}"
            if unit == "bytes"
            else f"{done * 100 // total}%"
        )
        if self.console.is_terminal:
            self._draw(label, done, total, amount)
        elif now - self._logged > LOGGED_EVERY and not self.quiet:
            self._logged = now
            self.note(f"{label} {amount}".strip())

    def stop(self) -> None:
        if self._live:
            self._live.stop()
            self._live = None

    def settle(self, result: str) -> None:
        """How the work came out, in a word, for where several hosts are shown together."""

    def show(self, view: Callable[[], None]) -> None:
        self.stop()
        view()

    def fail(self, failure: Failure) -> None:
        self.stop()
        self.console.print(plain(self._prefix + failure.cause, "red"))
        if failure.fix:
            self.console.print(plain(f"{self._prefix}Fix: ", "bold") + plain(failure.fix))

    def secret(self, question: str) -> str | None:
        self.stop()
        return getpass.getpass(question) if self.can_ask else None

    def confirm(self, question: str) -> bool | None:
        """None when there is nobody to ask."""
        self.stop()
        if not self.can_ask:
            return None
        try:
            return self.console.input(plain(f"{question} [y/N] ")).strip().lower() in ("y", "yes")
        except EOFError:
            return False

    def ask(self, question: str, default: str = "") -> str | None:
        """None when there is nobody to ask."""
        self.stop()
        if not self.can_ask:
            return None
        try:
            return (
                self.console.input(
                    plain(f"{question}{f' [{default}]' if default else ''}: ")
                ).strip()
                or default
            )
        except EOFError:
            raise Failure("Nothing was changed.") from None

    @property
    def can_ask(self) -> bool:
        return sys.stdin is not None and sys.stdin.isatty() and self.console.is_terminal

    def _line(self, mark: str, style: str, step: str, words: str) -> None:
        self._step_spoke = True
        lead = self._prefix + (f"{mark} {step:<{STEP_WIDTH}} " if step else f"{mark} ".lstrip())
        body = words.replace("\n", "\n" + " " * len(lead))
        self.console.print(plain(lead, style) + plain(body, "yellow" if mark == "!" else ""))

    def _draw(self, label: str, done: int, total: int, amount: str) -> None:
        row = Table.grid(padding=(0, 1))
        row.add_row(self._spinner, *self._activity(label, done, total, amount))
        if not self._live:
            self._live = live(self.console)
        self._live.update(row)

    def _activity(self, label: str, done: int, total: int, amount: str) -> list[RenderableType]:
        cells: list[RenderableType] = [plain(f"{self._step:<{STEP_WIDTH}}", "cyan"), plain(label)]
        elapsed = plain(duration(time.monotonic() - self._label_began), "dim")
        return (
            [*cells, ProgressBar(total, done, width=28), plain(amount), elapsed] if total else cells
        )


def live(console: Console, content: Callable[[], RenderableType] | None = None) -> Live:
    area = Live(
        console=console,
        transient=True,
        refresh_per_second=8,
        redirect_stdout=False,
        get_renderable=content,
    )
    area.start()
    return area


def duration(seconds: float) -> str:
    return (
        f"{seconds // 60:.0f} min {seconds % 60 // 1:.0f} s"
        if seconds >= 60
        else f"{seconds:.0f} s"
    )
