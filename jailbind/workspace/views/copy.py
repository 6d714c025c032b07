"""A disposable copy of the workspace, for tools that write into their own tree."""

import fcntl
import itertools
import os
import stat
from collections.abc import Mapping

from jailbind.fs import folders
from jailbind.fs.files import replace_file
from jailbind.fs.listing import Folder
from jailbind.fs.locations import cache_dir, private_dir
from jailbind.fs.paths import beneath, real_path
from jailbind.jail.spec import Profile
from jailbind.kernel.libc import RESOLVE_NO_SYMLINKS, open_resolved
from jailbind.workspace import secrets
from jailbind.workspace.git import gitdata
from jailbind.workspace.views import packages as copy_packages
from jailbind.workspace.views.kept import Kept

_LINKED_FOLDERS = frozenset(
    """
    .git .hg .jj .svn .tox .nox .direnv __pypackages__ .pnpm-store .cargo-home .gomodcache .m2 .terraform
    """.split()
)
# A file above the first size is cloned where the file system can. Otherwise it is copied if it is within the
# second and the allowance for such files lasts, and else linked read-only.
ALWAYS_COPIED, LARGEST_COPIED, _ALLOWANCE = 1 << 20, 8 << 20, 32 << 20
_FICLONE = 0x40049409
_BLOCK = 4096


def _is_dependency(path: str, listings: Mapping[str, Folder]) -> bool:
    folder, name = listings.get(path), os.path.basename(path)
    if not folder or name in _LINKED_FOLDERS or path.endswith(("/.yarn/cache", "/.yarn/unplugged")):
        return True
    if name == "vendor":
        crates = (listings.get(f"{path}/{crate}") for crate in folder.folders)
        return "modules.txt" in folder.files or any(crate and ".cargo-checksum.json" in crate.files for crate in crates)
    return "pyvenv.cfg" in folder.files or "conda-meta" in folder.folders


def _is_cache(name: str, folder: Folder) -> bool:
    return name == "__pycache__" or "CACHEDIR.TAG" in folder.files


def _names_its_sources(folder: Folder) -> bool:
    """Whether this is a build folder that records where the workspace is, and so is of no use in a copy."""
    by_cmake = "CMakeCache.txt" in folder.files and "CMakeLists.txt" not in folder.files
    return by_cmake or "meson-private" in folder.folders or "maven-status" in folder.folders


def _cloned(old: int, new: int) -> bool:
    try:
        fcntl.ioctl(new, _FICLONE, old)
    except OSError:
        return False
    return True


class Copy:
    """It has the same path from call to call, unless calls overlap: build caches are keyed by path."""

    def __init__(self, tool_folder: str, workspace: str, profile: Profile) -> None:
        self._workspace = workspace
        for number in itertools.count():
            self.slot = private_dir(cache_dir(), tool_folder, f"copy{number}")
            self._lock = os.open(self.slot, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                os.close(self._lock)
        self.root = os.path.join(self.slot, os.path.basename(workspace))
        self.size = 0
        self._allowance = _ALLOWANCE
        self._is_linked = secrets.compile_globs(profile.link).fullmatch
        self._kept = Kept(os.path.join(tool_folder, f"kept{number}"), self.root, profile)

    def moved(self, path: str) -> str:
        """Where a path in the workspace is in the copy."""
        return self.root + path[len(self._workspace) :] if beneath(path, self._workspace) else path

    def program(self, path: str) -> str:
        """The same for a program, unless its folder is only linked: an environment knows itself by its path."""
        moved = self.moved(path)
        return moved if beneath(real_path(os.path.dirname(moved)), self.root) else path

    def is_build_output(self, relative: str, mode: int) -> bool:
        """Whether the profile's `keep` names this entry of the copy, or a folder that holds it."""
        return self._kept.wants(relative, mode)

    def fill(self, listings: Mapping[str, Folder], hidden: set[str]) -> None:
        folders.remove(self.root)
        waiting, mirrored = [self._workspace], []
        while waiting:
            path = waiting.pop()
            folder, relative = listings[path], f"{path}/"[len(self._workspace) + 1 :]
            os.mkdir(self.moved(path))
            self.size += _BLOCK
            self._copy_entries(path, folder, hidden)
            taken = {*folder.files, *folder.links, *folder.folders}
            for name in folder.folders:
                source = f"{path}/{name}"
                if source in hidden:
                    continue
                if self._is_linked(relative + name) or _is_dependency(source, listings):
                    os.symlink(source, self.moved(source))
                elif name == "node_modules":
                    mirrored.append(source)
                    self._kept.also.add(relative + name)
                    taken.remove(name)
                elif _is_cache(name, listings[source]) or (
                    _names_its_sources(listings[source]) and self._kept.wants(relative + name, stat.S_IFDIR)
                ):
                    taken.remove(name)
                else:
                    waiting.append(source)
            self._kept.taken[relative] = taken
        self._kept.restore()
        for source in mirrored:
            self.size += _BLOCK * copy_packages.mirror(source, self.moved(source), listings, hidden, self._link_text)
        self._point_at_git_data(listings[self._workspace])

    def _copy_entries(self, path: str, folder: Folder, hidden: set[str]) -> None:
        try:
            # Another call may have put a link in a folder's place since it was listed.
            old = open_resolved(os.fsencode(path), os.O_PATH | os.O_DIRECTORY, RESOLVE_NO_SYMLINKS)
        except FileNotFoundError:
            return
        new = -1
        try:
            new = os.open(self.moved(path), os.O_PATH | os.O_DIRECTORY)
            for name in (*folder.files, *folder.links):
                if (source := f"{path}/{name}") in hidden:
                    continue
                try:
                    if name in folder.links:
                        os.symlink(self._link_text(source), name, dir_fd=new)
                    elif not self._copy_file(name, old, new):
                        os.symlink(source, name, dir_fd=new)
                except FileNotFoundError:
                    continue  # Removed since it was listed.
        finally:
            os.close(old)
            if new >= 0:
                os.close(new)

    def _link_text(self, link: str) -> str:
        """What makes a link's copy lead to the same place, or to that place's copy."""
        text = os.readlink(link)
        target = os.path.normpath(os.path.join(os.path.dirname(link), text))
        return self.moved(text) if beneath(target, self._workspace) else os.path.join(os.path.dirname(link), text)

    def _copy_file(self, name: str, old_folder: int, new_folder: int) -> bool:
        """False if it is to be linked instead."""
        try:
            old = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=old_folder)
        except PermissionError:
            return False
        try:
            status = os.fstat(old)
            new = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=new_folder)
            try:
                if not self._copy_content(old, new, status.st_size):
                    os.unlink(name, dir_fd=new_folder)
                    return False
                os.fchmod(new, status.st_mode & 0o777)
                # Build tools compare these with what they have cached.
                os.utime(new, ns=(status.st_atime_ns, status.st_mtime_ns))
            finally:
                os.close(new)
        finally:
            os.close(old)
        self.size += max(status.st_size + _BLOCK, folders.disk_bytes(status))
        return True

    def _copy_content(self, old: int, new: int, size: int) -> bool:
        if size > ALWAYS_COPIED:
            if _cloned(old, new):
                return True
            if size > min(LARGEST_COPIED, self._allowance):
                return False
            self._allowance -= size
        while size > 0 and (sent := os.sendfile(new, old, None, size)):
            size -= sent
        return True

    def _point_at_git_data(self, root: Folder) -> None:
        """A submodule's `.git` file gives a relative path, which from the copy leads nowhere."""
        copied = f"{self.root}/.git"
        if ".git" in root.files and (data := gitdata.linked_folder(f"{self._workspace}/.git")):
            replace_file(copied, b"gitdir: %s\n" % os.fsencode(data))

    def close(self, keep: bool = False) -> None:
        """With `keep`, the tool's build output is set aside for its next call."""
        try:
            if keep:
                self._kept.save()
            folders.remove(self.root)
        finally:
            os.close(self._lock)
