"""What changed under some folders, by comparing the file system before and after."""

import os
import stat
import time
from collections.abc import Iterable

Snapshot = dict[str, tuple[int, ...]]

_TICK_NS = 10_000_000


def snapshot(roots: Iterable[str], settle: bool = False) -> Snapshot | None:
    """None if some part cannot be seen, which would otherwise pass for deleted.

    With `settle`, waits if need be until any further change would give a later ctime.
    """
    found: Snapshot = {}
    waiting, newest = list(roots), 0
    while waiting:
        path = waiting.pop()
        try:
            status = os.lstat(path)
            if stat.S_ISDIR(status.st_mode):
                # A folder's times change with its entries, which are reported themselves.
                found[f"{path}/"] = (status.st_mode, status.st_uid, status.st_gid)
                waiting += [f"{path}/{name}" for name in os.listdir(path)]
            else:
                # By ctime, which a tool cannot set back.
                found[path] = (status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size)
                newest = max(newest, status.st_ctime_ns)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return None
    if settle and 0 <= (age := time.time_ns() - newest) < _TICK_NS:
        time.sleep((_TICK_NS - age) / 1e9)
    return found


def compare(before: Snapshot | None, after: Snapshot | None, root: str) -> dict[str, list[str]] | None:
    """Paths are relative to `root` where they lie in it. A folder is named only if no entry speaks for it."""
    if before is None or after is None:
        return None

    def shown(paths: Iterable[str]) -> list[str]:
        paths = set(paths)
        parents = {os.path.dirname(path.rstrip("/")) + "/" for path in paths}
        return sorted(path.removeprefix(f"{root}/") or "./" for path in paths - parents)

    return {
        "created": shown(after.keys() - before.keys()),
        "modified": shown(path for path in before.keys() & after.keys() if before[path] != after[path]),
        "deleted": shown(before.keys() - after.keys()),
    }
