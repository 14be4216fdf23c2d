"""The host's disk: a real tmpfs that is really filled and made read-only, with the models beside it."""

import ctypes
import os
import shutil
from contextlib import contextmanager, suppress

from tests.lab import gguf

MIB = 1 << 20
SIZE = 256 * MIB
READ_ONLY = 1
REMOUNT = 32
LAZILY = 2
MODELS = ("first.gguf", "second.gguf")
THEIR_MODEL = "theirs.gguf"
MODEL_HEADER, MODEL_SIZE = gguf.header(*gguf.model("llama", {"block_count": 1}, [gguf.ATTENTION | gguf.DENSE]))

libc = ctypes.CDLL(None, use_errno=True)


class Disk:
    def __init__(self, folder):
        self.mount_point = folder / "disk"
        self.root = self.mount_point / "host"
        self.models = folder / "models"
        self.owners_files = set()  # the models that the owner has put there, and no accident has spoiled
        self.is_full = False
        self.is_read_only = False
        self._size = SIZE
        self._files_written = 0
        self._stamps = {}

    @contextmanager
    def mounted(self):
        self.mount_point.mkdir()
        self.models.mkdir()
        self.put_models_back(as_new_files=True)
        self._mount(0)
        try:
            yield
        finally:
            libc.umount2(bytes(self.mount_point), LAZILY)

    @property
    def is_sound(self):
        return not self.is_full and not self.is_read_only

    def fill(self):
        """Shrink the disk first, since writing all of it would take longer than the rest of an event."""
        self._size = shutil.disk_usage(self.mount_point).used + MIB
        self._remount()
        self.is_full = True
        with suppress(OSError), (self.mount_point / "filler").open("ab", buffering=0) as file:
            while file.write(bytes(MIB)):
                pass

    def make_room(self):
        self._size = SIZE
        self._remount()
        self.is_full = False

    def set_read_only(self, read_only):
        self.is_read_only = read_only
        self._remount()

    def spoil_model(self, name, is_half_written):
        """A server that has the old file loaded keeps it."""
        (self.models / name).unlink(missing_ok=True)
        self.owners_files.discard(self.models / name)
        if is_half_written:
            self._write_model(name, MODEL_SIZE // 2, self._new_stamp())

    def put_models_back(self, as_new_files):
        """Return whether any was missing or short."""
        spoiled = [name for name in (*MODELS, THEIR_MODEL) if not is_whole(self.models / name)]
        for name in spoiled:
            if as_new_files:
                self._stamps[name] = self._new_stamp()
            self._write_model(name, MODEL_SIZE, self._stamps[name])
            self.owners_files.add(self.models / name)
        return bool(spoiled)

    def _new_stamp(self):
        """Make up a file's time, so that a year can be replayed exactly."""
        self._files_written += 1
        return self._files_written

    def _write_model(self, name, size, stamp):
        path = self.models / name
        write_model(path, size)
        os.utime(path, (stamp, stamp))

    def _remount(self):
        self._mount(REMOUNT | (READ_ONLY if self.is_read_only else 0))

    def _mount(self, flags):
        if libc.mount(b"year", bytes(self.mount_point), b"tmpfs", flags, f"size={self._size}".encode()):
            raise OSError(ctypes.get_errno(), f"cannot mount {self.mount_point}")


def write_model(path, size=MODEL_SIZE):
    path.write_bytes(MODEL_HEADER)
    os.truncate(path, size)


def is_whole(model):
    return model.exists() and model.stat().st_size == MODEL_SIZE
