"""Build output that a tool made in its copy, set aside between calls so that the next build is incremental."""

import contextlib
import json
import os
import stat
from collections.abc import Callable, Iterable

from jailbind.fs import folders
from jailbind.fs.files import replace_file
from jailbind.workspace.views.copy import Copy, Difference

# Among a profile's `keep` patterns. What a linker makes has no suffix to name it by.
EXECUTABLES = "@executables"


class Kept:
    """No tool can reach `store`. Without one, nothing is kept. Paths are relative to the copy."""

    def __init__(self, store: str | None, matches: Callable[[str, bool], bool], executables: bool) -> None:
        self._store = store
        self._matches = matches
        self._executables = executables
        self.restored: set[str] = set()

    def wants(self, path: str, mode: int) -> bool:
        is_program = stat.S_ISREG(mode) and bool(mode & stat.S_IXUSR)
        return (is_program and self._executables) or self._matches(path, stat.S_ISDIR(mode))

    def restore(self, copy: Copy) -> None:
        """Move back each entry whose place is still free. The workspace's own always wins."""
        if not (self._store and os.path.exists(self._store)):
            return
        try:
            with open(f"{self._store}/index", "rb") as file:
                generation, *paths = json.load(file)
            os.unlink(f"{self._store}/index")
        except (OSError, ValueError):
            generation, paths = None, []
        for number, path in enumerate(paths if generation == copy.generation else ()):
            (folder, _, name), entry = path.rpartition("/"), f"{self._store}/{number}"
            row = copy.ledger.rows.get(folder)
            # What cannot be moved, the tool builds again.
            with contextlib.suppress(OSError):
                if row and name not in row.origins and self.wants(path, os.lstat(entry).st_mode):
                    with copy.opened(folder) as fd:
                        os.rename(entry, name, dst_dir_fd=fd)
                    self.restored.add(path)
        folders.remove(self._store)

    def save(self, copy: Copy, differences: Iterable[Difference]) -> None:
        made = [each for each in differences if each.status and not each.origin]
        made = [each for each in made if each.status and self.wants(each.path, each.status.st_mode)]
        if not (self._store and made):
            return
        # A full disk costs a rebuild, and must not cost the call its result.
        with contextlib.suppress(OSError):
            os.mkdir(self._store, 0o700)
            for number, each in enumerate(made):
                with contextlib.suppress(OSError), copy.opened(each.folder) as fd:
                    os.rename(each.name, f"{self._store}/{number}", src_dir_fd=fd)
            replace_file(f"{self._store}/index", json.dumps([copy.generation, *(each.path for each in made)]).encode())
