"""A compile in a process of its own, beside which the job gets the models."""

import mmap
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from ..errors import Failure
from ..host import Host
from ..jobs.lock import kill_with_offshoots
from ..progress import ProgressUnit, Reporter
from ..store.state import Build
from ..system.accounts import Worker
from . import sandbox
from .recipe import Recipe
from .source import Source
from .store import Checkout, architectures_in, make_build


class NotBuilt(Failure):
    """The compile that a model was waiting for has failed."""


class _Background:
    """The compile's reporter. Its progress is shown only once the job waits for it."""

    def __init__(self, reporter: Reporter) -> None:
        self._reporter = reporter
        self._shown = mmap.mmap(-1, 1)  # which both processes see

    def note(self, text: str) -> None:
        self._reporter.note(text)

    def warn(self, text: str) -> None:
        self._reporter.warn(text)

    @property
    def is_shown(self) -> bool:
        return bool(self._shown[0])

    def show(self) -> None:
        self._shown[0] = 1

    def progress(
        self, label: str, done: int = 0, total: int = 0, unit: ProgressUnit = "items"
    ) -> None:
        if self.is_shown:
            self._reporter.progress(label, done, total, unit)


class Compilation:
    """It never writes the state, which stays the job's. Its source is laid out from the start.

    Given a `prebuilt` build, nobody waits for it: it is stopped, and a later compile resumes it.
    """

    def __init__(self, host: Host, recipe: Recipe, commit: str, prebuilt: Build | None) -> None:
        self._host = host
        self._recipe = recipe
        self._commit = commit
        self._prebuilt = prebuilt
        self._outcome: Build | Failure | None = None
        self._reporter = _Background(host.reporter)

        def look_at_the_source() -> Checkout:
            tree = Source(host, recipe.spec).lay_out(commit)
            return Checkout(str(tree.folder), tree.label, architectures_in(tree.folder))

        self.source = sandbox.in_build_sandbox(host, Checkout, look_at_the_source)

    @contextmanager
    def running(self, spare_memory: int) -> Iterator[None]:
        """Compile during the block. Its end waits as `finish` does, and raises the failure."""
        with sandbox.shared(self._host):
            listening, self._lifeline = os.pipe()
            self._worker = Worker(None, Build, partial(self._compile, listening, spare_memory))
            os.close(listening)
            try:
                yield
                with suppress(NotBuilt):
                    self.finish()
            finally:
                if self._outcome is None:
                    self._stop()
        if isinstance(self._outcome, Failure):
            raise self._outcome

    def finish(self) -> Build:
        """Return a build to work with. The compile is over by then."""
        if self._outcome is None and self._prebuilt:
            self._stop()
            self._outcome = self._prebuilt
        if self._outcome is None:
            self._reporter.show()
            self._reporter.progress("compiling")
            try:
                self._outcome = self._worker.result()
            except Failure as failure:
                self._outcome = failure
            os.close(self._lifeline)
        if isinstance(self._outcome, Failure):
            raise NotBuilt(self._outcome.cause)
        return self._outcome

    def _stop(self) -> None:
        os.close(self._lifeline)
        with suppress(Failure):
            self._worker.result()

    def _compile(self, listening: int, spare_memory: int) -> Build:
        """This is the other process. It ends with its compilers when the job hangs up, or dies."""
        os.close(self._lifeline)
        os.setpgid(0, 0)
        self._host.reporter = self._reporter

        def end_with_the_job() -> None:
            os.read(listening, 1)
            kill_with_offshoots(os.getpid())

        threading.Thread(target=end_with_the_job, daemon=True).start()
        try:
            return make_build(self._host, self._recipe, self._commit, spare_memory)
        except Failure:
            if not (self._reporter.is_shown or self._prebuilt):
                self._reporter.warn("The compile has failed. The download is finished first.")
            raise
