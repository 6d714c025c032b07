"""A copy of the workspace that is kept between calls: brought up to date before each, and put right after it."""

import contextlib
import heapq
import os
import stat
import time
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from typing import NamedTuple

from jailbind.fs import folders
from jailbind.kernel.libc import RESOLVE_NO_SYMLINKS, open_resolved
from jailbind.workspace.drafts.overlay import join, parents
from jailbind.workspace.views.ledger import Ledger, Row
from jailbind.workspace.views.making import Maker
from jailbind.workspace.views.source import BLOB, COPIED, DIR, FILE, LINK, OWN, Origin, Source
from jailbind.workspace.views.times import SECOND, Times

# (UNDONE, origin): a tool changed the entry, so it was removed. The next update makes it again.
UNDONE = "undone"
_TOP: Origin = (DIR, COPIED, 0o755)
_PARTIAL = f".jailbind-{os.urandom(6).hex()}"


class Difference(NamedTuple):
    """An entry that is not as jailbind left it. Nothing beneath it is listed on its own."""

    folder: str
    name: str
    # None for an entry that the tool made.
    origin: Origin | None
    # None for one that it removed.
    status: os.stat_result | None

    @property
    def path(self) -> str:
        return join(self.folder, self.name)


def _stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_ctime_ns, status.st_size, status.st_mtime_ns, folders.disk_bytes(status)


class Copy:
    """The caller holds the copy's lock. Nothing in it is reached through a link, since a tool may have made that."""

    def __init__(self, root: str, ledger: Ledger) -> None:
        self.root = root
        self.ledger = ledger
        # The entries that were made since this was last emptied, as (folder, name); a folder's name is "".
        self.made: set[tuple[str, str]] = set()
        self._times = Times(0, 0, 0)
        # The latest time that this update gave to a file of the workspace's.
        self._newest = 0

    def start_afresh(self) -> None:
        self.ledger.clear()
        with contextlib.suppress(FileNotFoundError):
            folders.remove(self.root)
        os.makedirs(self.root, 0o755)
        self.ledger.put("", Row({}, {"": _stamp(os.lstat(self.root))}, (*_TOP, os.urandom(8).hex(), 0), 0))

    @property
    def generation(self) -> str:
        """Within one generation, new content always has a later time. Build output is only right for that one."""
        return str(self.ledger.rows[""].origin[3])

    @contextlib.contextmanager
    def opened(self, folder: str) -> Iterator[int]:
        """A descriptor of one of the copy's folders, unlocked if a tool has locked it."""
        top = os.open(self.root, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            # From the top, because the whole path can be longer than PATH_MAX although the workspace's is not.
            handle = open_resolved(os.fsencode(folder), os.O_PATH, RESOLVE_NO_SYMLINKS, top) if folder else os.dup(top)
        finally:
            os.close(top)
        fd = folders.reopen(handle)
        try:
            yield fd
        finally:
            os.close(fd)

    def update(self, source: Source, stale: Iterable[str], used: int, on_folder: Callable[[], None]) -> None:
        """Make these folders as the source has them, with any that are new beneath them.

        `used` is when a tool last had the copy, or 0.
        """
        self._times, self._newest = Times(time.time_ns(), used, self.ledger.rows[""].origin[4]), 0
        self._update(source, stale, on_folder)
        if overtaken := self._overtaken(source):
            self._times = self._times._replace(now=max(time.time_ns(), self._newest))
            self._update(source, overtaken, on_folder)
        if (top := self.ledger.rows[""]).origin[4] != self._times.removed:
            self.ledger.put("", top._replace(origin=(*top.origin[:4], self._times.removed)))

    def _overtaken(self, source: Source) -> set[str]:
        """Have the draft's files made again if the person has since built something, which would pass for theirs."""
        found = set()
        for path in source.overlay.entries if self._newest else ():
            folder, _, name = path.rpartition("/")
            row = self.ledger.rows.get(folder)
            if row and row.origins.get(name, _TOP)[0] == BLOB and row.stamps[name][3] <= self._newest:
                row.origins[name] = (BLOB, None, row.origins[name][2])
                found.add(folder)
        return found

    def _is_recent(self, mtime: int) -> bool:
        """A time that is far ahead comes from another machine's clock, and must not draw other files after it."""
        return mtime < self._times.now + 60 * SECOND

    def _update(self, source: Source, stale: Iterable[str], on_folder: Callable[[], None]) -> None:
        rows, waiting, last = self.ledger.rows, sorted(stale), None
        # In order of path, so that a folder is dealt with before what it holds.
        while waiting:
            if (folder := heapq.heappop(waiting)) == last or not (row := rows.get(last := folder)):
                continue
            if (wanted := source.origins(folder, row.origin[1])) != row.origins:
                for child in self._fill(source, folder, row, wanted):
                    heapq.heappush(waiting, child)
                on_folder()

    def _fill(self, source: Source, folder: str, row: Row, wanted: dict[str, Origin]) -> list[str]:
        new_folders = []
        size, times = self.ledger.size, self._times
        with self.opened(folder) as fd, contextlib.closing(Maker(source, folder, fd, size, times)) as maker:
            try:
                for name in row.origins.keys() - wanted.keys():
                    self._remove(fd, folder, name, row)
                for name, origin in wanted.items():
                    if row.origins.get(name) != origin and self._make(maker, fd, folder, name, origin):
                        row.origins[name] = origin
                        new_folders += [join(folder, name)] if origin[0] == DIR else []
            finally:
                self._restamp(fd, folder, row)
        return new_folders

    def _make(self, maker: Maker, fd: int, folder: str, name: str, origin: Origin) -> bool:
        row = self.ledger.rows[folder]
        old, stamp = row.origins.get(name), row.stamps.get(name)
        earlier = stamp[3] if stamp else 0
        # A file gives way to another in one step, because other calls may be reading the copy.
        is_swapped = old is not None and {DIR, OWN, UNDONE}.isdisjoint((old[0], origin[0]))
        if old and not is_swapped:
            self._remove(fd, folder, name, row)
        if origin[0] == OWN:
            os.mkdir(name, 0o700, dir_fd=fd)
            return True
        if not maker.make(name, _PARTIAL if is_swapped else name, origin, earlier, old == (UNDONE, origin)):
            self._remove(fd, folder, name, row)
            return False
        if is_swapped:
            os.rename(_PARTIAL, name, src_dir_fd=fd, dst_dir_fd=fd)
        made = _stamp(os.lstat(name, dir_fd=fd))
        if origin[0] == DIR:
            self.ledger.put(path := join(folder, name), child := Row({}, {"": made}, origin, 0))
            with self.opened(path) as inner:
                self._restamp(inner, path, child)
        else:
            row.stamps[name] = made
            if origin[0] == FILE and old != (UNDONE, origin) and self._is_recent(made[3]):
                self._newest = max(self._newest, made[3])
            if origin[0] != LINK:
                self.made.add((folder, name))
        return True

    def _remove(self, fd: int, folder: str, name: str, row: Row) -> None:
        folders.remove_entry(name, fd)
        row.origins.pop(name, None)
        stamps = [row.stamps.pop(name)] if name in row.stamps else []
        for path in self.ledger.beneath(join(folder, name)):
            stamps += [stamp for inner, stamp in self.ledger.rows[path].stamps.items() if inner]
            self.ledger.put(path, None)
        times = (stamp[3] for stamp in stamps if self._is_recent(stamp[3]))
        self._times = self._times._replace(removed=max((self._times.removed, *times)))

    def _restamp(self, fd: int, folder: str, row: Row) -> None:
        if stat.S_IMODE(os.fstat(fd).st_mode) != row.origin[2]:
            os.fchmod(fd, row.origin[2])
        row.stamps[""] = _stamp(os.fstat(fd))
        self.ledger.put(folder, row._replace(size=sum(stamp[4] for stamp in row.stamps.values())))
        self.made.add((folder, ""))

    def folders_that_changed(self) -> list[str]:
        """A quick look, for what a cleaner of caches may have removed. It does not see a file's content change."""
        found = []
        for folder, row in self.ledger.rows.items():
            try:
                if os.lstat(f"{self.root}/{folder}").st_ctime_ns != row.stamps[""][1]:
                    found.append(folder)
            except OSError:
                found += [folder, *parents(folder)[:1]]
        return found

    def changed_modes(self, suspect: Iterable[str]) -> dict[str, int]:
        """The folders to which a tool gave another mode. Ask first, since looking into one unlocks it."""
        found = {}
        for folder in suspect:
            with contextlib.suppress(OSError, KeyError):
                row, status = self.ledger.rows[folder], os.lstat(f"{self.root}/{folder}")
                if status.st_ino == row.stamps[""][0] and status.st_mode & 0o777 != row.origin[2]:
                    found[folder] = status.st_mode & 0o777
        return found

    def differences(
        self, suspect: Iterable[str], distrusted: Collection[tuple[str, str]] = ()
    ) -> tuple[list[Difference], list[str]]:
        """What differs in these folders, and the folders whose own state does. `distrusted` entries count as changed.

        It goes by ctime, which a tool cannot set.
        """
        found: list[Difference] = []
        touched, gone = [], set[str]()
        doubted = {folder for folder, _ in distrusted}
        for folder in sorted(suspect):
            if not (row := self.ledger.rows.get(folder)) or (gone and not gone.isdisjoint((folder, *parents(folder)))):
                continue
            if folder not in doubted and self._is_as_left(folder, row):
                continue
            with self.opened(folder) as fd:
                start = len(found)
                found += self._changed_files(fd, folder, row, distrusted)
                if os.fstat(fd).st_ctime_ns != row.stamps[""][1] or (folder, "") in distrusted:
                    touched.append(folder)
                    found += self._changed_names(fd, folder, row)
                gone.update(each.path for each in found[start:])
        return found, touched

    def has_as_left(self, folder: str, name: str) -> bool:
        try:
            status, stamp = os.lstat(f"{self.root}/{folder}/{name}"), self.ledger.rows[folder].stamps[name]
        except (OSError, KeyError):
            return False
        return (status.st_ino, status.st_ctime_ns, status.st_size) == stamp[:3]

    def _is_as_left(self, folder: str, row: Row) -> bool:
        """The quick way, for the many folders that a tool has not touched."""
        try:
            fd = os.open(f"{self.root}/{folder}", os.O_PATH | os.O_DIRECTORY)
        except OSError:
            return False
        try:
            for name, stamp in row.stamps.items():
                status = os.lstat(name or ".", dir_fd=fd)
                if status.st_ctime_ns != stamp[1] or status.st_ino != stamp[0] or status.st_size != stamp[2]:
                    return False
        except OSError:
            return False
        finally:
            os.close(fd)
        return True

    def _changed_files(
        self, fd: int, folder: str, row: Row, distrusted: Container[tuple[str, str]]
    ) -> Iterator[Difference]:
        lstat = os.lstat
        for name, stamp in row.stamps.items():
            try:
                status = lstat(name or ".", dir_fd=fd)
            except FileNotFoundError:
                if row.origins[name][0] != UNDONE:
                    yield Difference(folder, name, row.origins[name], None)
                continue
            is_same = status.st_ctime_ns == stamp[1] and status.st_ino == stamp[0] and status.st_size == stamp[2]
            if name and (not is_same or (distrusted and (folder, name) in distrusted)):
                origin = row.origins[name]
                yield Difference(folder, name, None if origin[0] == UNDONE else origin, status)

    def _changed_names(self, fd: int, folder: str, row: Row) -> Iterator[Difference]:
        names = set(os.listdir(fd))
        for name in names - row.origins.keys():
            with contextlib.suppress(FileNotFoundError):
                yield Difference(folder, name, None, os.lstat(name, dir_fd=fd))
        for name, origin in row.origins.items():
            if origin[0] == DIR:
                status = os.lstat(name, dir_fd=fd) if name in names else None
                inner = self.ledger.rows.get(join(folder, name))
                if not (inner and status and stat.S_ISDIR(status.st_mode) and status.st_ino == inner.stamps[""][0]):
                    yield Difference(folder, name, origin, status)

    def undo(self, differences: Iterable[Difference], touched: Iterable[str]) -> set[str]:
        """Remove what differs, and return the folders that the next update must fill again."""
        by_folder: dict[str, list[Difference]] = {folder: [] for folder in touched}
        for difference in differences:
            by_folder.setdefault(difference.folder, []).append(difference)
        stale = {folder for folder, found in by_folder.items() if any(each.origin for each in found)}
        for folder, found in by_folder.items():
            row = self.ledger.rows[folder]
            with self.opened(folder) as fd:
                for _, name, origin, _ in found:
                    if name in row.stamps:
                        folders.remove_entry(name, fd)
                        row.origins[name] = (UNDONE, origin) if origin else row.origins[name]
                    elif origin and (emptied := self.ledger.beneath(join(folder, name))):
                        folders.remove_entry(name, fd)
                        stale.update(emptied)
                        for path in emptied:
                            self._make_again_empty(path)
                    else:
                        self._remove(fd, folder, name, row)
                folders.strip_attributes(fd)
                os.utime(fd, ns=(row.stamps[""][3], row.stamps[""][3]))
                self._restamp(fd, folder, row)
        return stale

    def _make_again_empty(self, path: str) -> None:
        """The ledger keeps what the folder held, so that each file comes back with the time that it had."""
        (parent, _, name), row = path.rpartition("/"), self.ledger.rows[path]
        with self.opened(parent) as fd:
            os.mkdir(name, 0o700, dir_fd=fd)
            self._restamp(fd, parent, self.ledger.rows[parent])
        for name, origin in row.origins.items():
            row.origins[name] = origin if origin[0] in (DIR, UNDONE) else (UNDONE, origin)
        with self.opened(path) as fd:
            self._restamp(fd, path, row)
