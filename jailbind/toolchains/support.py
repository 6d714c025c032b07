"""Files that jailbind supplies in place of the operator's own, which may hold credentials."""

import hashlib
import os
from collections.abc import Mapping

from jailbind.fs import folders
from jailbind.fs.files import replace_file
from jailbind.fs.locations import cache_dir, private_dir
from jailbind.toolchains import Search


def furnish(search: Search, entries: Mapping[str, bytes | str]) -> str:
    """A folder with these files (bytes) and links (str). It is named by its content, and no tool can change it."""
    name = hashlib.sha256(ascii(sorted(entries.items())).encode()).hexdigest()[:16]
    folder = os.path.join(search.tool_folder, "support", name)
    if os.path.isdir(folder):
        return folder
    partial = private_dir(cache_dir(), f"{folder}.{os.urandom(6).hex()}.partial")
    try:
        for relative, content in entries.items():
            os.makedirs(os.path.dirname(path := f"{partial}/{relative}"), exist_ok=True)
            if isinstance(content, str):
                os.symlink(content, path)
            else:
                replace_file(path, content)
        os.rename(partial, folder)
    except OSError:
        if not os.path.isdir(folder):  # Otherwise another process has just made it.
            raise
    finally:
        folders.remove(partial)
    return folder
