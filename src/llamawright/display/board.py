"""Several hosts at work: one live table with a row for each, and their lines above it."""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from rich.console import RenderableType
from rich.live import Live
from rich.table import Table

from llamawright.agent.errors import Failure
from llamawright.display.terminal import Terminal, live, plain
from llamawright.display.views import say


class Board:
    """The live table, which is drawn for as long as the `with` block lasts."""

    def __init__(self, terminal: Terminal, names: Collection[str]) -> None:
        self.terminal = terminal
        self.name_width = max(map(len, names))
        self.lanes = {name: Lane(self, name) for name in names}
        self._live: Live | None = None
        self._asking = threading.Lock()

    def __enter__(self) -> "Board":
        self._start()
        return self

    def __exit__(self, *_: object) -> None:
        """Remove the table and show the results, in the order in which the hosts were named."""
        self._stop()
        for name, lane in self.lanes.items():
            if lane.views:
                say(f"\n{name}", "bold underline")
            for view in lane.views:
                view()

    @contextmanager
    def cleared(self) -> Iterator[None]:
        """Take the table away for a question, one host at a time. The other hosts work on."""
        with self._asking:
            self._stop()
            try:
                yield
            finally:
                self._start()

    def _start(self) -> None:
        if self.terminal.console.is_terminal:
            self._live = live(self.terminal.console, self._table)

    def _stop(self) -> None:
        if self._live:
            self._live.stop()

    def _table(self) -> Table:
        table = Table.grid(padding=(0, 1))
        for lane in self.lanes.values():
            table.add_row(*lane.row)
        return table


class Lane(Terminal):
    """One host's terminal: its progress is a row of the board, and its results wait for the end."""

    def __init__(self, board: Board, name: str) -> None:
        super().__init__(board.terminal.quiet)
        self.console = board.terminal.console
        self.views: list[Callable[[], None]] = []
        self._board = board
        self._name = name
        self._prefix = f"{name:<{board.name_width}}  "
        self._result = plain("done", "green")
        self._title = plain(name, "bold")
        self.row: list[RenderableType] = [self._spinner, self._title, plain("connecting", "dim")]

    def settle(self, result: str) -> None:
        self._result = plain(result)

    def finish(self) -> None:
        self.row = ["", self._title, self._result]

    def show(self, view: Callable[[], None]) -> None:
        self.views.append(view)

    def fail(self, failure: Failure) -> None:
        super().fail(failure)
        self._result = plain("failed", "red")

    def secret(self, question: str) -> str | None:
        with self._board.cleared():
            return super().secret(question)

    def confirm(self, question: str) -> bool | None:
        with self._board.cleared():
            return super().confirm(f"{self._name}: {question}")

    def _draw(self, label: str, done: int, total: int, amount: str) -> None:
        self.row = [self._spinner, self._title, *self._activity(label, done, total, amount)]
