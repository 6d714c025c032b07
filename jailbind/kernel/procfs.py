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


def _field(path: str, name: bytes) -> bytes:
    """The first word after `name:`, in a file that has a field on each line."""
    return b"".join(_read(path).partition(b"\n%s:" % name)[2].split(None, 1)[:1])


def process_of(thread: int) -> int:
    return int(_field(f"/proc/{thread}/status", b"Tgid") or 0)


def name(pid: int) -> str:
    return os.fsdecode(_read(f"/proc/{pid}/comm").removesuffix(b"\n"))


def umask(pid: int) -> int:
    return int(_field(f"/proc/{pid}/status", b"Umask") or b"77", 8)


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
    value = _field(f"/proc/{pid}/fdinfo/{fd}", b"tty-index")
    return int(value) if value else None


def descriptor_flags(pid: int, fd: int) -> int:
    return int(_field(f"/proc/{pid}/fdinfo/{fd}", b"flags") or b"0", 8)


def locked_byte(pid: int, fd: int) -> int:
    """Where the first lock that a descriptor holds begins, or 0."""
    try:
        with open(f"/proc/{pid}/fdinfo/{fd}", "rb", buffering=0) as file:
            fields = file.read(512).partition(b"\nlock:")[2].split()
    except OSError:
        return 0
    return int(fields[6]) if len(fields) > 7 else 0


def udp_sockets() -> set[str]:
    """Every bound UDP socket on the host, as `descriptors` would name it."""
    lines = (line.split() for table in ("udp", "udp6") for line in _read(f"/proc/net/{table}").splitlines()[1:])
    return {f"socket:[{int(fields[9])}]" for fields in lines}


def task_count() -> int:
    """How many threads the whole host has."""
    return int(_read("/proc/loadavg").split()[3].partition(b"/")[2])
