"""How fast this machine's cores can read its memory, which caps generation on a CPU."""

import ctypes
import mmap
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ..system.files import MIB

LARGEST = 2048 * MIB  # far more than any CPU's caches hold
PASSES = 4
Reader = Callable[[int, int], object]


def read_bandwidth(threads: int, spare_memory: int) -> float | None:
    """Bytes a second, at best. None if there is too little free memory to tell it from a cache's."""
    share = min(LARGEST, spare_memory // 2) // threads // (4 * MIB) * (4 * MIB)
    if share * threads < 256 * MIB:
        return None
    # The C library's own loops are vectorised for this CPU, and ctypes lets threads run them at once.
    libc = ctypes.CDLL(None)
    libc.memchr.argtypes = (ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t)
    libc.memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    readers: list[Reader] = [
        lambda start, size: libc.memchr(start, 0, size),
        lambda start, size: libc.memcmp(start, start + size // 2, size // 2),  # two streams can be faster
    ]
    together = threading.Barrier(threads)

    def spans(_: int) -> list[tuple[float, float]]:
        try:
            return _timed_passes(share, readers, together)
        except BaseException:
            together.abort()
            raise

    with ThreadPoolExecutor(threads) as pool:
        passes = zip(*pool.map(spans, range(threads)), strict=True)
    seconds: float = min(max(end for _, end in each) - min(start for start, _ in each) for each in passes)
    return share * threads / seconds


def _timed_passes(size: int, readers: list[Reader], together: threading.Barrier) -> list[tuple[float, float]]:
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory:
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        start, spans = ctypes.addressof(ctypes.c_char.from_buffer(memory)), []
        ctypes.memset(start, 1, size)  # by the thread that reads it, so that it lies on that thread's NUMA node
        for read in readers * PASSES:
            together.wait()
            began = time.perf_counter()
            read(start, size)
            spans.append((began, time.perf_counter()))
        return spans
