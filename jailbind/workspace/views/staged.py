"""What a tool did to its copy, as changes that could be made to the workspace or to a draft."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator

from jailbind.errors import Refusal
from jailbind.fs.change import FOLDER, LARGEST_CHANGE, Change, State, digest, is_file, read_file, state_of
from jailbind.text import printable
from jailbind.workspace.drafts.overlay import join, parents
from jailbind.workspace.views.copy import Copy, Difference
from jailbind.workspace.views.kept import Kept
from jailbind.workspace.views.source import BLOB, DIR, FILE, LINK, MIRRORED, OWN, TEXT, Origin, Source

# What mkdir gives a folder under the usual umasks.
_USUAL_FOLDER_MODES = (0o755, 0o775)


def _refusal(path: str, words: str) -> Refusal:
    return Refusal("path_not_allowed", f"the tool changed {printable(path)}, which {words}")


class Staging:
    """`old` has the origin of each entry that has gone or changed, and `new` the status of each that is there now."""

    def __init__(self, copy: Copy, source: Source, kept: Kept, since: int, is_unwritable: Callable[[str], bool]):
        self._copy = copy
        self._source = source
        self._kept = kept
        self._since = since
        self._is_unwritable = is_unwritable
        self._old: dict[str, Origin] = {}
        self._new: dict[str, os.stat_result] = {}
        self._caches: set[str] = set()
        self._room = LARGEST_CHANGE

    def changes(self, modes: dict[str, int], differences: Iterable[Difference]) -> list[Change]:
        """`modes` are those of the folders that have another."""
        if "" in modes:
            raise _refusal("the mode of the top folder", "is the workspace itself")
        try:
            for difference in differences:
                self._take_in(difference)
            found = self._with_moves()
            for path in modes.keys() - self._old.keys():
                if self._copy.ledger.rows[path].origin[1] != MIRRORED:
                    found.append(Change(path=path, before=FOLDER, folder=True, mode=modes[path]))
        except OSError as error:
            raise Refusal("path_not_allowed", f"what the tool changed cannot be read: {error.strerror}") from None
        for change in found:
            if self._is_unwritable(self._source.real(change.path)):
                raise _refusal(change.path, "is hidden or protected")
        return sorted(found, key=lambda change: change.path)

    def _take_in(self, difference: Difference) -> None:
        path, rows = difference.path, self._copy.ledger.rows
        if difference.origin:
            self._old[path] = difference.origin
            for folder in self._copy.ledger.beneath(path):
                self._old |= {join(folder, name): origin for name, origin in rows[folder].origins.items()}
        waiting = [(path, difference.status)] if difference.status else []
        while waiting:
            path, status = waiting.pop()
            self._new[path] = status
            if stat.S_ISDIR(status.st_mode):
                with self._copy.opened(path) as fd:
                    names = os.listdir(fd)
                    waiting += [(f"{path}/{name}", os.lstat(name, dir_fd=fd)) for name in names]
                if "CACHEDIR.TAG" in names or path.rpartition("/")[2] in self._source.shape.rules.omit:
                    self._caches.add(path)

    def _is_litter(self, path: str) -> bool:
        """What tools leave wherever they run, or find in place from their last run."""
        way = {path, *parents(path)}
        was_there = self._new[path].st_ctime_ns <= self._since and not way.isdisjoint(self._kept.restored)
        return was_there or not way.isdisjoint(self._caches)

    def _is_build_output(self, path: str) -> bool:
        rows, mirror = self._copy.ledger.rows, self._source.shape.rules.mirror
        if any(folder in rows and rows[folder].origin[1] == MIRRORED for folder in parents(path)):
            return True
        return not set(path.split("/")).isdisjoint(mirror) or self._kept.wants(path, self._new[path].st_mode)

    def _with_moves(self) -> list[Change]:
        old, new = self._old, self._new
        before = {path: self._before(path, origin) for path, origin in old.items() if origin[0] != OWN}
        # Files that have gone, by their digest: a new file with one of these was moved.
        gone = {state: path for path, state in before.items() if is_file(state) and path not in new}
        found: list[Change] = []
        left_out = []
        for path in sorted(new):
            is_by_product = path not in old and (self._is_litter(path) or self._is_build_output(path))
            if not is_by_product or (gone and self._after(path) in gone):
                found += self._change(path, before.get(path), gone)
            elif stat.S_ISREG(new[path].st_mode) and not self._is_litter(path):
                left_out.append(path)
        if gone:
            # A deletion may be half of a move with an edit, and leaving out the other half would lose the file.
            found += [change for path in left_out for change in self._change(path, None, {})]
        found += [Change(path=path, before=state) for path, state in before.items() if path not in new and state]
        # Folders on the way to a file need no change of their own, and those that held only by-products get none.
        implied = {folder for path in new for folder in parents(path)}
        return [c for c in found if not (c.folder and c.before is None and c.mode is None and c.path in implied)]

    def _before(self, path: str, origin: Origin) -> State:
        """What the entry stood for as the tool started."""
        kind, real = origin[0], self._source.real(path)
        if kind in (DIR, BLOB, TEXT):
            return FOLDER if kind == DIR else origin[1] if kind == BLOB else digest(origin[1])
        if kind == LINK and origin[1] == real:
            raise _refusal(path, "is only linked from its copy")
        state = state_of(real)
        if kind == FILE:
            status = os.lstat(real) if state else None
            if not status or (status.st_ino, status.st_ctime_ns, status.st_size) != origin[1:]:
                raise Refusal("path_not_allowed", f"{printable(path)} was changed by another while the tool ran")
        return state

    def _after(self, path: str) -> State:
        folder, _, name = path.rpartition("/")
        mode = self._new[path].st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            return FOLDER if stat.S_ISDIR(mode) else None
        with self._copy.opened(folder) as fd:
            if stat.S_ISLNK(mode) and (stood_for := self._large_file(os.readlink(name, dir_fd=fd))):
                return state_of(self._source.real(stood_for))
            return state_of(name, fd)

    def _large_file(self, link_text: str) -> str | None:
        """The file that a link of jailbind's making stands for, if the tool has moved that link."""
        path = link_text.removeprefix(f"{self._source.root}/")
        return path if path != link_text and self._old.get(path, (None,))[0] == FILE else None

    def _mode_before(self, path: str) -> int:
        origin = self._old[path]
        return os.lstat(self._source.real(path)).st_mode & 0o777 if origin[0] in (FILE, LINK) else int(origin[2])

    def _change(self, path: str, before: State, gone: dict[State, str]) -> Iterator[Change]:
        status, after = self._new[path], self._after(path)
        mode = status.st_mode & 0o777 if stat.S_ISREG(status.st_mode) else None
        if after == FOLDER:
            usual = (self._mode_before(path),) if before == FOLDER else _USUAL_FOLDER_MODES
            mode = None if status.st_mode & 0o777 in usual else status.st_mode & 0o777
            if before != FOLDER or mode is not None:
                yield Change(path=path, before=before, folder=True, mode=mode)
        elif self._is_as_before(path, before, after, mode):
            return
        elif not is_file(after):
            raise _refusal(path, "is not a regular file")
        elif source := gone.pop(after, None):
            mode = None if mode == self._mode_before(source) else mode
            yield Change(path=path, before=before, source=source, moved=after, mode=mode)
        elif mode is None:
            raise _refusal(path, "is not a regular file")
        else:
            mode = None if is_file(before) and mode == self._mode_before(path) else mode
            yield Change(path=path, before=before, content=self._read(path), mode=mode)

    def _is_as_before(self, path: str, before: State, after: State, mode: int | None) -> bool:
        if (origin := self._old.get(path)) and origin[0] == LINK:
            return after == f"link:{origin[1]}"
        return after is not None and after == before and mode in (None, self._mode_before(path))

    def _read(self, path: str) -> bytes:
        folder, _, name = path.rpartition("/")
        self._room -= self._new[path].st_size
        if self._room < 0:
            raise Refusal("invalid_arguments", f"the changes are larger than {LARGEST_CHANGE >> 20} MiB")
        with self._copy.opened(folder) as fd:
            if (content := read_file(name, fd)) is None:
                raise _refusal(path, "has gone again")
        return content
