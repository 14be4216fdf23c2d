"""One costly thing for all of a run's workers."""

import fcntl
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def shared_by_workers(folder: Path, make: Callable[[], dict], remove: Callable[[], object]) -> Iterator[dict]:
    """Yield what `make` returned. The first to come makes it, and the last to leave removes it."""
    folder.mkdir(exist_ok=True)
    made = folder / "made.json"
    with (folder / "users").open("w") as users:
        try:
            with _alone(folder):
                fcntl.flock(users, fcntl.LOCK_SH)
                if not made.exists():
                    made.write_text(json.dumps(make()))
            yield json.loads(made.read_text())
        finally:
            with _alone(folder):
                with suppress(BlockingIOError):
                    fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    made.unlink(missing_ok=True)
                    remove()
                fcntl.flock(users, fcntl.LOCK_UN)


@contextmanager
def _alone(folder: Path) -> Iterator[None]:
    with (folder / "turn").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        yield
