"""What /proc says about processes. One that has gone has no children and no descriptors."""

import os

_HAS_CHILDREN_FILES = os.path.exists("/proc/thread-self/children")


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def _names(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []


def _stat(pid: int) -> list[bytes]:
    # The command name comes before these fields, and may itself hold spaces and brackets.
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def parent(pid: int) -> int:
    fields = _stat(pid)
    return int(fields[1]) if fields else 0


def group(pid: int) -> int:
    fields = _stat(pid)
    return int(fields[2]) if fields else 0


def threads(pid: int) -> int:
    fields = _stat(pid)
    return int(fields[17]) if fields else 0


def children(pid: int) -> list[int]:
    if not _HAS_CHILDREN_FILES:
        return [int(name) for name in _names("/proc") if name.isdigit() and parent(int(name)) == pid]
    tasks = f"/proc/{pid}/task"
    return [int(child) for task in _names(tasks) for child in _read(f"{tasks}/{task}/children").split()]


def descendants(pid: int) -> list[int]:
    found = children(pid)
    for member in found:
        found.extend(children(member))
    return found


def descriptors(pid: int) -> dict[str, str]:
    """Each open descriptor's path under /proc, and what it names."""
    found = {}
    for name in _names(f"/proc/{pid}/fd"):
        link = f"/proc/{pid}/fd/{name}"
        try:
            found[link] = os.readlink(link)
        except OSError:
            continue
    return found


def terminal_index(pid: int, fd: int) -> int | None:
    """The number of the pseudo-terminal whose master is this descriptor."""
    value = _read(f"/proc/{pid}/fdinfo/{fd}").partition(b"\ntty-index:")[2].split()
    return int(value[0]) if value else None


def task_count() -> int:
    """How many threads the whole host has."""
    return int(_read("/proc/loadavg").split()[3].partition(b"/")[2])
