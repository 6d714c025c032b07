"""Setting aside what a tool has created, under a write grant, that would run by itself.

Landlock cannot forbid one new name in a folder where others may be made, so this is done after the call.
"""

import os
from collections.abc import Collection, Iterable

from jailbind.fs.paths import beneath
from jailbind.kernel.libc import RESOLVE_NO_SYMLINKS, open_resolved
from jailbind.workspace import autorun
from jailbind.workspace.secrets import dependencies

SUFFIX = ".unapproved"


def _would_run(path: str, root: str) -> str | None:
    relative = path[len(root) + 1 :]
    if dependencies().of(os.path.dirname(relative) + "/") or any(autorun.markers_above(path, root)):
        return None
    if guard := autorun.by_name(relative):
        # Workflows and tasks count only at the top, and vendored packages are full of them.
        is_at_top = relative.startswith(".") or "/" not in relative
        return guard.run_by if guard.kind == "protected" or (guard.kind == "person" and is_at_top) else None
    is_alias = relative.startswith(".") and autorun.names().has_say_in(relative) and os.path.islink(path)
    return "it is a link in the place of a folder whose files run by themselves" if is_alias else None


def _rename(path: str) -> str:
    parent, name = os.path.split(path)
    folder = open_resolved(os.fsencode(parent), os.O_PATH | os.O_DIRECTORY, RESOLVE_NO_SYMLINKS)
    try:
        new = name + SUFFIX
        if os.path.lexists(f"{parent}/{new}"):
            new = f"{name}.{os.urandom(4).hex()}{SUFFIX}"
        os.rename(name, new, src_dir_fd=folder, dst_dir_fd=folder)
        return f"was renamed to {new}"
    finally:
        os.close(folder)


def set_aside(root: str, granted: Collection[str], created: Iterable[str]) -> list[str]:
    """Rename each such entry, and return a note for each. Paths are absolute. A grant opens what it names."""
    notes, moved = [], list[str]()
    for path in sorted(path.rstrip("/") for path in created):
        if not path.startswith(f"{root}/") or any(beneath(path, folder) for folder in moved):
            continue
        if (why := _would_run(path, root)) and not any(beneath(path, g) and _would_run(g, root) for g in granted):
            moved.append(path)
            try:
                outcome = _rename(path)
            except OSError as error:
                outcome = f"could not be set aside ({error.strerror}); remove it"
            notes.append(f"the tool created {path[len(root) + 1 :]}, which no tool may, because {why}. It {outcome}")
    return notes
