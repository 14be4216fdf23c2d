"""Live progress and questions, on standard error.

With no terminal there is no colour, bar or prompt.
"""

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
from llamawright.agent.notify.hints import completed, typed_program
from llamawright.agent.progress import ProgressUnit
from llamawright.agent.system.files import size_text

STEP_WIDTH = 13
LOGGED_EVERY = 30  # seconds between progress lines, when there is no terminal
SHORTEST_TIMED_STEP = 2  # seconds
BAR_WIDTH = 28
WIDTH_WITH_NO_TERMINAL = 200
CONTROL_CODES = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def plain(content: str, style: str = "") -> Text:
    """Text with no markup and no control codes, since it may come from a host or a model."""
    return Text(CONTROL_CODES.sub("", content), style)


def with_hints(words: str, host: str = "") -> str:
    """One of our own messages, with the commands that it suggests ready to paste."""
    return completed(words, typed_program(), host)


def console_for(stderr: bool) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    if isinstance(stream, io.TextIOWrapper) and stream.errors in ("strict", "surrogateescape"):
        stream.reconfigure(errors="replace")  # a locale may lack a name's letters, or a sparkline's
    is_terminal = stream.isatty()
    return Console(
        stderr=stderr,
        soft_wrap=True,
        highlight=False,
        force_terminal=is_terminal,
        width=None if is_terminal else WIDTH_WITH_NO_TERMINAL,
    )


class Terminal:
    """Shows each step as it runs and how it ended, and asks the user's questions."""

    _prefix = ""  # before each line

    def __init__(self, quiet: bool = False) -> None:
        now = time.monotonic()
        self.console = console_for(stderr=True)
        self.quiet = quiet  # for cron: a step that changed nothing is not mentioned
        self.hosts: set[str] = set()  # those that the command has turned to
        self._live: Live | None = None
        self._spinner = Spinner("dots", style="cyan")
        self._step = ""
        self._step_began = now
        self._step_has_printed = False
        self._label = ""
        self._label_began = now
        self._logged_at = now

    @property
    def host(self) -> str:
        """The host that a hint is about, where there is no doubt."""
        return next(iter(self.hosts)) if len(self.hosts) == 1 else ""

    def begin(self, step: str) -> None:
        self._step = step
        self._step_began = time.monotonic()
        self._step_has_printed = False
        self._label = ""
        if self.console.is_terminal:
            self.progress("looking")

    def end(self, step: str, changes: list[str], dry: bool) -> None:
        self.stop()
        summary = "; ".join(changes)
        if changes and dry:
            self._line("~", "yellow", step, f"would {summary}")
        elif changes:
            seconds = time.monotonic() - self._step_began
            if seconds >= SHORTEST_TIMED_STEP:
                summary += f" ({duration(seconds)})"
            self._line("+", "green", step, summary)
        elif not self.quiet and not self._step_has_printed:
            self._line("=", "dim", step, "nothing to change")
        self._step = ""

    def note(self, text: str) -> None:
        self._line(" ", "dim", self._step, text)

    def warn(self, text: str) -> None:
        self._line("!", "yellow", self._step, text, words_style="yellow")

    def debug(self, text: str) -> None:
        self.console.print(plain(text, "dim"))

    def progress(
        self, label: str, done: int = 0, total: int = 0, unit: ProgressUnit = "items"
    ) -> None:
        """Draw a spinner or a bar, or with no terminal, print a line now and then."""
        now = time.monotonic()
        if label != self._label:
            self._label = label
            self._label_began = now
        amount = _amount(done, total, unit)
        if self.console.is_terminal:
            self._draw(label, done, total, amount)
        elif now - self._logged_at > LOGGED_EVERY and not self.quiet:
            self._logged_at = now
            self.note(f"{label} {amount}".strip())

    def stop(self) -> None:
        """Take the spinner or bar away."""
        if self._live:
            self._live.stop()
            self._live = None

    def settle(self, result: str) -> None:
        """Say in a word how the work came out. Only a table of several hosts shows it."""

    def show(self, view: Callable[[], None]) -> None:
        self.stop()
        view()

    def fail(self, failure: Failure) -> None:
        self.stop()
        self.console.print(plain(self._prefix + with_hints(failure.cause, self.host), "red"))
        if failure.log:
            self.console.print(plain(failure.log, "dim"))
        if failure.fix:
            fix = plain(with_hints(failure.fix, self.host))
            self.console.print(plain(f"{self._prefix}Fix: ", "bold") + fix)

    def secret(self, question: str) -> str | None:
        """Ask without showing what is typed. None when there is nobody to ask."""
        self.stop()
        if not self.can_ask:
            return None
        return getpass.getpass(question)

    def confirm(self, question: str) -> bool | None:
        """Ask for a yes or a no. None when there is nobody to ask."""
        self.stop()
        if not self.can_ask:
            return None
        try:
            answer = self.console.input(plain(f"{with_hints(question, self.host)} [y/N] "))
        except EOFError:
            return False
        return answer.strip().lower() in ("y", "yes")

    def ask(self, question: str, default: str = "") -> str | None:
        """Ask for a line of text. None when there is nobody to ask."""
        self.stop()
        if not self.can_ask:
            return None
        prompt = f"{question} [{default}]: " if default else f"{question}: "
        try:
            answer = self.console.input(plain(prompt))
        except EOFError:
            raise Failure("Nothing was changed.") from None
        return answer.strip() or default

    @property
    def can_ask(self) -> bool:
        return sys.stdin is not None and sys.stdin.isatty() and self.console.is_terminal

    def _line(self, mark: str, style: str, step: str, words: str, words_style: str = "") -> None:
        """Print the mark and the step in `style`, and then the words, aligned under themselves."""
        self._step_has_printed = True
        lead = self._prefix
        if step:
            lead += f"{mark} {step:<{STEP_WIDTH}} "
        elif mark != " ":
            lead += f"{mark} "
        body = with_hints(words, self.host).replace("\n", "\n" + " " * len(lead))
        self.console.print(plain(lead, style) + plain(body, words_style))

    def _draw(self, label: str, done: int, total: int, amount: str) -> None:
        row = Table.grid(padding=(0, 1))
        row.add_row(self._spinner, *self._activity(label, done, total, amount))
        if not self._live:
            self._live = live(self.console)
        self._live.update(row)

    def _activity(self, label: str, done: int, total: int, amount: str) -> list[RenderableType]:
        """The cells that follow the spinner. There is a bar only where the total is known."""
        step = plain(f"{self._step:<{STEP_WIDTH}}", "cyan")
        if not total:
            return [step, plain(label)]
        bar = ProgressBar(total, done, width=BAR_WIDTH)
        elapsed = duration(time.monotonic() - self._label_began)
        return [step, plain(label), bar, plain(amount), plain(elapsed, "dim")]


def _amount(done: int, total: int, unit: ProgressUnit) -> str:
    if not total:
        return ""
    if unit == "bytes":
        return f"{size_text(done)} of {size_text(total)}"
    return f"{done * 100 // total}%"


def live(console: Console, content: Callable[[], RenderableType] | None = None) -> Live:
    """Start an area that redraws itself, and that vanishes when it is stopped."""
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
    if seconds < 60:
        return f"{seconds:.0f} s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes} min {rest} s"
