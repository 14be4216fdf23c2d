"""The saved prompts on the disk: whose each is, and which must go.

An engine reads and writes in the folder of its own identity, so it never gets another's file. That
folder is empty between transfers, since ik_llama.cpp tells anybody what the files there say.
"""

import json
import os
import secrets
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from llamawright.agent.door.table import KEPT_PROMPTS, Routes
from llamawright.agent.store import codec
from llamawright.door.prompts.prefixes import Prefixes, Prompt

MIB = 1 << 20
LEFT_FREE = 1024 * MIB  # and of the rest, saved prompts take at most half
MOST_FILES = 256
LABEL = "label.json"
REQUEST = "request.json"
STATE = "slot"  # what the engine wrote; ik_llama.cpp adds two files with suffixes
SECONDS_FOR_A_SWITCH = 3600  # in which a file may be for a build that does not serve yet
SECONDS_FOR_A_TRANSFER = 900
UNREADABLE = (OSError, ValueError, TypeError, AttributeError)


@dataclass(frozen=True)
class Instruction:
    """A request that began with a saved prompt, from which another build can read that again."""

    path: str
    body: str
    prefixes: Prefixes


@dataclass(eq=False)
class Saved:
    name: str
    server: str
    identity: str
    prompt: Prompt
    sizes: dict[str, int] = field(default_factory=dict)  # of the engine's files, by suffix
    saved_at: float = 0.0
    used_at: float = 0.0

    @property
    def size(self) -> int:
        return sum(self.sizes.values())


class Files:
    def __init__(self, table: Routes) -> None:
        self.table = table
        self.saved: list[Saved] = []
        for folder in self._kept.glob("*") if table.prompts_folder else ():
            try:
                saved = codec.decode(Saved, json.loads((folder / LABEL).read_bytes()))
                saved.name, saved.used_at = folder.name, (folder / LABEL).stat().st_mtime
                self.saved.append(saved)
            except UNREADABLE:
                shutil.rmtree(folder, ignore_errors=True)

    def of(self, identity: str, client: str) -> list[Saved]:
        """List that client's. `gc` may have removed some, and a power cut shortened others."""
        found = [s for s in self.saved if s.identity == identity and s.prompt.client == client]
        for saved in found:
            if not self._is_whole(saved):
                self.drop(saved)
        return [saved for saved in found if saved in self.saved]

    def is_ageing(self, saved: Saved) -> bool:
        """Whether a prompt that is still in use should be saved anew, before this file expires."""
        return time.time() - saved.saved_at > self.table.settings.saved_prompts_for / 2

    def most(self) -> int:
        return self.table.settings.saved_prompts * MIB

    def room(self) -> float:
        """Return the bytes that all the files together may take, on this disk."""
        try:
            free = shutil.disk_usage(self._kept).free
        except OSError:
            return 0
        ours = sum(saved.size for saved in self.saved)
        return min(self.most(), (free + ours - LEFT_FREE) / 2)

    @contextmanager
    def transfer(self, identity: str, saved: Saved | None = None) -> Iterator[str]:
        """Yield a file name for the engine to save to, or under which it finds `saved`."""
        folder, name = self._folder / identity, secrets.token_hex(8)
        try:
            if saved:
                for suffix in saved.sizes:
                    (folder / f"{name}{suffix}").symlink_to(self._path(saved, STATE + suffix))
            yield name
        finally:
            with suppress(OSError):
                for path in folder.glob(f"{name}*"):
                    path.unlink()

    def keep(self, saved: Saved, written: int) -> None:
        """Take the files that the engine has just saved under that name, or raise `OSError`."""
        paths = list((self._folder / saved.identity).glob(f"{saved.name}*"))
        saved.sizes = {path.name.removeprefix(saved.name): path.lstat().st_size for path in paths}
        # ik_llama.cpp answers a failed write with success, and leaves its tokens out of the count.
        counted = saved.size - saved.sizes.get(".tokens.json", 0)
        if not 0 < saved.sizes.get("", 0) <= written <= counted:
            raise OSError("its file is not whole")
        saved.saved_at = saved.used_at = time.time()
        folder = self._kept / saved.name
        try:
            folder.mkdir()
            folder.chmod(0o711)  # for the server's account; the folder above keeps others out
            for path in paths:
                path.rename(folder / path.name.replace(saved.name, STATE))
            (folder / LABEL).write_text(codec.dumps(saved))
        except OSError:
            self.drop(saved)
            raise
        self.saved.append(saved)

    def note_use(self, saved: Saved) -> None:
        saved.used_at = time.time()
        with suppress(OSError):
            os.utime(self._path(saved, LABEL))

    def recurs(self, saved: Saved) -> bool:
        return self._path(saved, REQUEST).exists()

    def note_instruction(self, saved: Saved, instruction: Instruction) -> None:
        with suppress(OSError):
            self._path(saved, REQUEST).write_text(codec.dumps(instruction))

    def instruction_of(self, saved: Saved) -> Instruction | None:
        with suppress(*UNREADABLE):
            return codec.decode(Instruction, json.loads(self._path(saved, REQUEST).read_bytes()))
        return None

    def drop(self, saved: Saved) -> None:
        with suppress(ValueError):
            self.saved.remove(saved)
        shutil.rmtree(self._kept / saved.name, ignore_errors=True)

    def make_room(self) -> None:
        """Those of another build go first, and then the least used of whoever has the most."""
        room = self.room()
        while self.saved and (
            sum(saved.size for saved in self.saved) > room or len(self.saved) > MOST_FILES
        ):
            taken: Counter[str] = Counter()
            for saved in self.saved:
                taken[saved.prompt.client] += saved.size
            order = {s: (not self.is_stale(s), -taken[s.prompt.client]) for s in self.saved}
            self.drop(min(self.saved, key=lambda saved: (order[saved], saved.used_at)))

    def sweep(self) -> None:
        """Delete all that may not stay, and what a transfer that was cut short has left."""
        if not self.table.prompts_folder:
            return
        for saved in list(self.saved):
            if not self._may_stay(saved) or not self._is_whole(saved):
                self.drop(saved)
        self.make_room()
        with suppress(OSError):
            for path in self._folder.glob("*/*"):
                is_old = time.time() - path.lstat().st_mtime > SECONDS_FOR_A_TRANSFER
                if is_old and path.parent != self._kept:
                    path.unlink()

    @property
    def _folder(self) -> Path:
        return Path(self.table.prompts_folder)

    @property
    def _kept(self) -> Path:
        return self._folder / KEPT_PROMPTS

    def _path(self, saved: Saved, file: str) -> Path:
        return self._kept / saved.name / file

    def _is_whole(self, saved: Saved) -> bool:
        try:
            sizes = {end: self._path(saved, STATE + end).lstat().st_size for end in saved.sizes}
        except OSError:
            return False
        return sizes == saved.sizes

    def _identity_of(self, server: str) -> str | None:
        servers = self.table.servers
        return next((s.saving.identity for s in servers if s.name == server and s.saving), None)

    def is_stale(self, saved: Saved) -> bool:
        is_new = time.time() - saved.saved_at < SECONDS_FOR_A_SWITCH
        return saved.identity != self._identity_of(saved.server) and not is_new

    def _may_stay(self, saved: Saved) -> bool:
        is_revoked = saved.prompt.key not in ("", *(key.name for key in self.table.accepted))
        is_too_old = abs(time.time() - saved.saved_at) > self.table.settings.saved_prompts_for
        if is_revoked or is_too_old or self._identity_of(saved.server) is None:
            return False
        return not self.is_stale(saved) or self.recurs(saved)  # until it has been read again
