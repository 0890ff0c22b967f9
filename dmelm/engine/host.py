"""How much memory this process may use, and giving back what it has freed."""

import ctypes
import platform
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

OWN_GROUPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controller's name in versions 2 and 1 of Linux's control groups.
LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


@cache
def memory_limit() -> int:
    """Return the host's bytes of memory, or the lower limit of a container or a batch job.

    distributed's function for this sees only the outermost group, and is slow to import.
    """
    limits = [int(psutil.virtual_memory().total)]
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controller, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents) if controller in LIMIT_FILES else ():
            # A group with no limit has no such file, or says "max".
            with suppress(OSError, ValueError):
                limits.append(
                    int((GROUPS / controller / folder / LIMIT_FILES[controller]).read_text())
                )
    return min(limits)


def release_free_memory() -> None:
    """Return freed memory to the system. glibc keeps it for each thread that once used it."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
