"""A draft: a lasting set of changes to one workspace, which several threads and processes can share."""

import contextlib
import fcntl
import os
import re
import stat
import time
from _thread import RLock
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from jailbind.errors import JailbindError, JailUnavailable, Refusal
from jailbind.fs import folders
from jailbind.fs.change import FOLDER, Change, State, digest, is_file, read_file, state_of
from jailbind.fs.files import read_small
from jailbind.fs.locations import private_dir, state_dir
from jailbind.text import printable
from jailbind.workspace import storage
from jailbind.workspace.drafts import format as stored
from jailbind.workspace.drafts.blobs import MOST_BYTES, MOST_PATHS, Blobs, flush_file, too_large
from jailbind.workspace.drafts.overlay import Entry, Overlay, parents

_LOCK_SECONDS = 30
_is_name = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}").fullmatch


def _home(root: str) -> str:
    return f"{state_dir()}/drafts/{storage.short_digest(root)}"


def _stale(path: str) -> Refusal:
    return Refusal("write_failed", f"{printable(path)} was changed by another meanwhile; nothing was changed")


class Draft:
    """Nothing is stored until the first change. Paths are relative to `root`, the resolved workspace."""

    # The digest of a draft that holds nothing.
    EMPTY = Overlay("", {}).digest

    def __init__(self, root: str, name: str) -> None:
        if not (isinstance(name, str) and _is_name(name)):
            raise JailbindError(
                "a draft's name is up to 64 letters, digits, dots, dashes and underscores, "
                f"and starts with a letter or a digit; {name!r} is not one"
            )
        self.root = root
        self.name = name
        self.folder = f"{_home(root)}/{name}"
        self._list = f"{self.folder}/draft.json"
        self._blobs = f"{self.folder}/blobs"
        self._empty = Overlay(root, {}, self._blobs)
        # The list stays open, so that no later one can have its inode.
        self._loaded: tuple[_Descriptor, int, Overlay] | None = None
        self._noted: tuple[str, Overlay] | None = None
        self._threads = RLock()
        self._is_locked = False

    @staticmethod
    def names(root: str) -> list[str]:
        home = _home(root)
        found = os.listdir(home) if os.path.isdir(home) else []
        return sorted(name for name in found if _is_name(name) and os.path.exists(f"{home}/{name}/draft.json"))

    def note_log(self, path: str) -> None:
        """Remember a receipt log that has calls on this draft, for its review."""
        if self._noted == (noted := (path, self.overlay())):
            return
        self._noted = noted
        with contextlib.suppress(OSError), open(f"{private_dir(state_dir(), self.folder)}/logs", "a+b") as file:
            file.seek(0)
            if os.fsencode(path) not in file.read().split(b"\n"):
                file.write(os.fsencode(path) + b"\n")

    def logs(self) -> list[str]:
        return [os.fsdecode(line) for line in (read_small(f"{self.folder}/logs", 1 << 26) or b"").split(b"\n") if line]

    def exists(self) -> bool:
        return os.path.exists(self._list)

    def overlay(self) -> Overlay:
        """What it holds now. It is the same object for as long as that has not changed."""
        try:
            if (loaded := self._loaded) and loaded[1] == os.stat(self._list).st_ino:
                return loaded[2]
            held = _Descriptor(os.open(self._list, os.O_RDONLY))
            with open(held.fd, "rb", closefd=False) as file:
                overlay = Overlay(self.root, stored.decode(file.read()), self._blobs)
        except FileNotFoundError:
            return self._empty
        except OSError as error:
            raise JailUnavailable(f"the draft {self.name} cannot be read: {error.strerror}") from None
        except ValueError as error:
            raise JailUnavailable(f"the draft {self.name} {error}") from None
        self._loaded = held, os.fstat(held.fd).st_ino, overlay
        return overlay

    @property
    def digest(self) -> str:
        return self.overlay().digest

    def paths(self) -> list[str]:
        return sorted(self.overlay().entries)

    def change(self, path: str) -> Change | None:
        """The net change to one path, against what the workspace had when the draft first changed it."""
        with self.locked():
            entries = self.overlay().entries
            if not (entry := entries.get(path)):
                return None
            origin = entries.get(entry.source or "")
            moved = origin.base if origin and origin.now is None and is_file(origin.base) else None
            return Change(
                path=path,
                before=entry.base,
                content=self._content(entry.now),
                mode=entry.mode,
                folder=entry.now == FOLDER,
                source=entry.source if moved else None,
                moved=moved,
            )

    def changes(self) -> list[Change]:
        with self.locked():
            return [change for path in self.paths() if (change := self.change(path))]

    def base(self, path: str) -> bytes | None:
        """The content that the path's change was made against."""
        with self.locked():
            entry = self.overlay().entries.get(path)
            return self._content(entry.base) if entry else None

    def base_mode(self, path: str) -> int | None:
        entry = self.overlay().entries.get(path)
        return entry.base_mode if entry else None

    def state_of(self, path: str) -> State:
        """This and the next three tell of the workspace with the draft laid over it."""
        overlay = self.overlay()
        if (kind := overlay.kind(path)) in (0, stat.S_IFDIR):
            return FOLDER if kind else None
        return overlay.entries[path].now if path in overlay.entries else state_of(f"{self.root}/{path}")

    def read(self, path: str) -> bytes | None:
        with self.locked():
            overlay = self.overlay()
            if (kind := overlay.kind(path)) == stat.S_IFDIR:
                raise Refusal("path_not_allowed", "only regular files can be changed")
            if kind and path in overlay.entries:
                return self._content(overlay.entries[path].now)
            return read_file(f"{self.root}/{path}") if kind else None

    def mode(self, path: str) -> int | None:
        overlay = self.overlay()
        if not (kind := overlay.kind(path)):
            return None
        if (entry := overlay.entries.get(path)) and entry.now is not None:
            return entry.shown_mode
        return stat.S_IMODE(os.lstat(f"{self.root}/{path}").st_mode) if overlay.real_kind(path) == kind else 0o755

    def listdir(self, folder: str) -> list[str]:
        return self.overlay().listdir("" if folder == "." else folder)

    def _content(self, state: State) -> bytes | None:
        if not is_file(state):
            return None
        with contextlib.suppress(FileNotFoundError), open(f"{self._blobs}/{state}", "rb") as file:
            if digest(content := file.read()) == state:
                return content
        raise JailUnavailable(f"the draft {self.name} is damaged: the content of one of its files is lost")

    @contextlib.contextmanager
    def locked(self, cancel: Any = None) -> Iterator[None]:
        """No other thread or process changes the draft meanwhile. It can be nested, and waits only so long."""
        deadline = time.monotonic() + _LOCK_SECONDS

        def check_patience() -> None:
            if cancel and cancel.cancelled:
                raise Refusal("write_failed", "the call was cancelled; nothing was changed")
            if time.monotonic() > deadline:
                raise Refusal("write_failed", f"another call has held the draft for {_LOCK_SECONDS} s; try again")

        while not self._threads.acquire(timeout=0.05):
            check_patience()
        with contextlib.ExitStack() as stack:
            stack.callback(self._threads.release)
            if not self._is_locked:
                fd = self._open_lock()
                stack.callback(os.close, fd)
                while not folders.try_lock(fd):
                    check_patience()
                    time.sleep(0.005)
                # A child that is forked meanwhile shares the descriptor, so closing it may not be enough.
                stack.callback(fcntl.flock, fd, fcntl.LOCK_UN)
                stack.callback(setattr, self, "_is_locked", False)
                self._is_locked = True
            yield

    def _open_lock(self) -> int:
        try:
            # Beside the draft's folder, which `discard` removes while others wait.
            home = private_dir(state_dir(), _home(self.root))
            return os.open(f"{home}/.{self.name}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise Refusal("write_failed", f"the draft cannot be opened: {error.strerror}") from None

    def record(self, changes: Iterable[Change]) -> None:
        """Take in changes that were made against the draft's view: all of them, or none and a Refusal."""
        changes = list(changes)
        if len(changes) > MOST_PATHS:
            raise too_large()
        with self._editing() as (entries, blobs):
            for change in changes:
                if self.state_of(change.path) != change.before:
                    raise _stale(change.path)
                entries[change.path] = self._entry_after(change, blobs)
            _settle_folders(self.overlay(), entries, [change.path for change in changes if not change.removes])

    def _entry_after(self, change: Change, blobs: Blobs) -> Entry:
        overlay, path = self.overlay(), change.path
        old = overlay.entries.get(path) or self._as_in_workspace(path, blobs)
        if is_file(change.before) and old.now != change.before:
            raise _stale(path)
        if change.removes:
            return old._replace(now=None, mode=None, source=None)
        mode, source = change.mode, old.source
        if change.source:
            moved = overlay.entries.get(change.source) or self._as_in_workspace(change.source, blobs)
            if change.moved not in (None, moved.now):
                raise _stale(change.source)
            mode, source = moved.shown_mode if mode is None else mode, moved.source or change.source
        elif mode is None and is_file(old.now) == is_file(change.after):
            mode = old.mode
        if change.content is not None:
            blobs.add(change.content)
        entry = old._replace(now=change.after, mode=None, source=None if source == path else source)
        return entry if mode == entry.shown_mode else entry._replace(mode=mode)

    def _as_in_workspace(self, path: str, blobs: Blobs) -> Entry:
        if not (kind := self.overlay().real_kind(path)):
            return Entry(None, None)
        real = f"{self.root}/{path}"
        if kind == stat.S_IFREG:
            with open(os.open(real, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                state: State = blobs.add_file(file)
        else:
            state = state_of(real)
        return Entry(state, state, None if kind == stat.S_IFLNK else stat.S_IMODE(os.lstat(real).st_mode))

    def forget(self, paths: Iterable[str]) -> None:
        """These paths follow the workspace again."""
        with self._editing() as (entries, _):
            for path in paths:
                entries.pop(path, None)

    def restore(
        self, changes: Iterable[Change], bases: Mapping[str, bytes], modes: Mapping[str, int | None] | None = None
    ) -> None:
        """Put back what `changes`, `base` and `base_mode` once gave. Without `modes`, they are the workspace's."""
        with self._editing() as (entries, blobs):
            for change in changes:
                path, real = change.path, f"{self.root}/{change.path}"
                for content in (change.content, bases[path] if is_file(change.before) else None):
                    if content is not None:
                        blobs.add(content)
                mode = stat.S_IMODE(os.lstat(real).st_mode) if change.before and os.path.lexists(real) else None
                entries[path] = Entry(
                    change.before, change.after, (modes or {}).get(path, mode), change.mode, change.source
                )

    @contextlib.contextmanager
    def _editing(self) -> Iterator[tuple[dict[str, Entry], Blobs]]:
        with self.locked():
            entries = dict(self.overlay().entries)
            try:
                blobs = Blobs(private_dir(self.folder, "blobs"))
                try:
                    yield entries, blobs
                    self._save({path: entry for path, entry in entries.items() if _is_change(entry)}, blobs)
                finally:
                    blobs.keep_only(_digests(self.overlay().entries))
            except OSError as error:
                raise Refusal("write_failed", f"the draft could not be stored: {error.strerror}") from None

    def _save(self, entries: Mapping[str, Entry], blobs: Blobs) -> None:
        sizes = (os.path.getsize(f"{self._blobs}/{name}") for name in _digests(entries))
        if len(entries) > MOST_PATHS or sum(sizes) > MOST_BYTES:
            raise too_large()
        blobs.flush()
        with open(partial := f"{self._blobs}/list.partial", "wb") as file:
            file.write(stored.encode(self.root, entries))
        flush_file(partial)
        os.replace(partial, self._list)

    def discard(self) -> None:
        with self.locked():
            # First, so that a kill leaves no list without its blobs.
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._list)
            folders.remove(self.folder)
            self._noted = None
            storage.forget_draft(self.root, self.name)


class _Descriptor:
    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __del__(self) -> None:
        os.close(self.fd)


def _is_change(entry: Entry) -> bool:
    return entry.now != entry.base or entry.mode is not None


def _digests(entries: Mapping[str, Entry]) -> set[str]:
    return {state for entry in entries.values() for state in (entry.base, entry.now) if state and is_file(state)}


def _settle_folders(before: Overlay, entries: dict[str, Entry], made: Iterable[str]) -> None:
    """A folder that the draft had removed is back once something is put in it."""
    for folder in {folder for path in made for folder in parents(path)[:-1]}:
        entry = entries.get(folder)
        if is_file(entry.now) if entry else before.kind(folder) not in (0, stat.S_IFDIR):
            raise Refusal("invalid_arguments", f"{printable(folder)}: Not a directory")
        if entry and entry.now is None:
            entries[folder] = entry._replace(now=FOLDER)
