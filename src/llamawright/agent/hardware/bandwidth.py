"""How fast this machine's cores can read its memory, which caps generation on a CPU."""

import ctypes
import mmap
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from ..system.files import MIB

LARGEST = 2048 * MIB  # far more than any CPU's caches hold
SMALLEST = 256 * MIB  # with less, a cache's speed could be measured instead
BLOCK = 4 * MIB  # each thread reads a whole number of these
PASSES = 4

Reader = Callable[[int, int], object]  # given an address and a size
Span = tuple[float, float]  # when a pass began and ended


def read_bandwidth(threads: int, spare_memory: int) -> float | None:
    """Measure the best rate in bytes a second, or return None if too little memory is free."""
    usable = min(LARGEST, spare_memory // 2)
    blocks_per_thread = usable // threads // BLOCK
    share = blocks_per_thread * BLOCK
    total = share * threads
    if total < SMALLEST:
        return None
    readers = _readers()
    together = threading.Barrier(threads)

    def time_one_thread(_: int) -> list[Span]:
        try:
            return _timed_passes(share, readers, together)
        except BaseException:
            together.abort()  # or the other threads would wait for ever
            raise

    with ThreadPoolExecutor(threads) as pool:
        spans_by_thread = list(pool.map(time_one_thread, range(threads)))
    spans_by_pass = zip(*spans_by_thread, strict=True)
    return total / min(_seconds_covered(spans) for spans in spans_by_pass)


def _readers() -> list[Reader]:
    """Return the C library's loops: they are vectorised, and threads can run them at once."""
    libc = ctypes.CDLL(None)
    libc.memchr.argtypes = (ctypes.c_void_p, ctypes.c_int, ctypes.c_size_t)
    libc.memcmp.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
    return [
        lambda address, size: libc.memchr(address, 0, size),
        # Two streams can be faster than one.
        lambda address, size: libc.memcmp(address, address + size // 2, size // 2),
    ]


def _timed_passes(size: int, readers: list[Reader], together: threading.Barrier) -> list[Span]:
    """Time each pass over memory of this thread's own, starting each with the other threads."""
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as memory:
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        # The thread that reads the memory fills it, so that it lies on that thread's NUMA node.
        ctypes.memset(address, 1, size)
        spans = []
        for read in readers * PASSES:
            together.wait()
            began = time.perf_counter()
            read(address, size)
            spans.append((began, time.perf_counter()))
        return spans


def _seconds_covered(spans: Sequence[Span]) -> float:
    first_start = min(start for start, _ in spans)
    last_end = max(end for _, end in spans)
    return last_end - first_start
