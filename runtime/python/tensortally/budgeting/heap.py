"""Makes resident memory follow the tensors. Left alone, glibc keeps most of what is freed."""

import ctypes
import mmap
from ctypes import c_size_t
from pathlib import Path

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -3, -4
SLACK = 1.08  # the less, the more often pages are returned and then faulted in again
SMALL_BYTES = 1 << 16  # not worth a look at resident memory
libc = ctypes.CDLL(None)


class Heap:
    """While it is open, tensors come from one region, which can thus be given huge pages."""

    def __init__(self, limit: float) -> None:
        self._ceiling, self._other_bytes = SLACK * limit, 0
        self._start = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[44])
        setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
        self._must_advise = setting.exists() and "[madvise]" in setting.read_text()
        libc.sbrk.restype = libc.malloc.restype = c_size_t
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, -1)

    def prepare(self, in_use: int, size: int) -> None:
        """Comes before an allocation."""
        if size < SMALL_BYTES:
            return
        if resident_bytes() + size > self._other_bytes + self._ceiling:
            libc.malloc_trim(c_size_t(0))
            self._other_bytes = resident_bytes() - in_use
        # The heap grows now, so that the advice covers the new part before it is touched.
        libc.free(c_size_t(libc.malloc(c_size_t(3 * size))))
        self._advise(mmap.MADV_HUGEPAGE)

    def close(self) -> None:
        self._advise(mmap.MADV_NOHUGEPAGE)
        # glibc cannot go back to adapting its thresholds. These are where large tensors take them.
        libc.mallopt(M_MMAP_MAX, 1 << 16)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 64 << 20)

    def _advise(self, advice: int) -> None:
        if self._must_advise:
            libc.madvise(c_size_t(self._start), c_size_t(libc.sbrk(0) - self._start), advice)


def resident_bytes() -> int:
    with open("/proc/self/statm", "rb", buffering=0) as file:
        _, resident, of_files = file.read(128).split()[:3]
    return (int(resident) - int(of_files)) * mmap.PAGESIZE
