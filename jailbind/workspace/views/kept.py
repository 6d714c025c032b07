"""Build output that a tool made in its copy, set aside between calls so that the next build is incremental."""

import json
import os
import stat

from jailbind.fs import folders
from jailbind.fs.files import replace_file
from jailbind.jail.spec import Profile
from jailbind.workspace import secrets

# Among a profile's `keep` patterns. What a linker makes has no suffix to name it by.
EXECUTABLES = "@executables"
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class Kept:
    """No tool can reach `store`. Paths are relative to the copy; a folder's is empty or ends with a slash."""

    def __init__(self, store: str, root: str, profile: Profile) -> None:
        self._store = store
        self._root = root
        self._enabled = profile.cache
        self._globs = profile.keep
        self._matches = secrets.compile_globs(profile.keep).fullmatch
        self._restored = False
        # Each folder that was copied, with the names in it that are the workspace's.
        self.taken: dict[str, set[str]] = {}
        # Entries to keep whatever the profile names.
        self.also: set[str] = set()

    def wants(self, path: str, mode: int) -> bool:
        is_program = stat.S_ISREG(mode) and bool(mode & stat.S_IXUSR)
        return path in self.also or bool(self._matches(path)) or (is_program and EXECUTABLES in self._globs)

    def restore(self) -> None:
        """Move back each entry whose place is still free. The workspace's own always wins."""
        try:
            with open(f"{self._store}/index", "rb") as file:
                paths: list[str] = json.load(file) if self._enabled else []
        except (OSError, ValueError):
            paths = []
        for number, path in enumerate(paths):
            parent, slash, name = path.rpartition("/")
            entry, taken = f"{self._store}/{number}", self.taken.get(parent + slash)
            try:
                if taken is not None and name not in taken and self.wants(path, os.lstat(entry).st_mode):
                    os.rename(entry, f"{self._root}/{path}")
            except OSError:
                continue  # The tool builds it again.
        folders.remove(self._store)
        self._restored = True

    def save(self) -> None:
        if not (self._restored and self._enabled and (self._globs or self.also)):
            return
        paths: list[str] = []
        try:
            os.mkdir(self._store, 0o700)
            for folder in self.taken if self._globs else {path[: path.rfind("/") + 1] for path in self.also}:
                self._save_from(folder, paths)
            replace_file(f"{self._store}/index", json.dumps(paths).encode())
        except OSError:
            return  # A full disk costs a rebuild, and must not cost the call its result.

    def _save_from(self, folder: str, paths: list[str]) -> None:
        fd = os.open(self._root, _FOLDER)
        try:
            # The tool may have put a link to the real workspace in any folder's place.
            for step in folder.split("/")[:-1]:
                fd, parent = os.open(step, _FOLDER, dir_fd=fd), fd
                os.close(parent)
            for name in set(os.listdir(fd)) - self.taken[folder]:
                if self.wants(folder + name, os.lstat(name, dir_fd=fd).st_mode):
                    os.rename(name, f"{self._store}/{len(paths)}", src_dir_fd=fd)
                    paths.append(folder + name)
        except OSError:
            return
        finally:
            os.close(fd)
