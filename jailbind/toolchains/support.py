"""Files that jailbind supplies in place of the operator's own, which may hold credentials."""

import hashlib
import os
import re
from collections.abc import Mapping

from jailbind.fs import folders
from jailbind.fs.files import replace_file
from jailbind.fs.locations import cache_dir, private_dir
from jailbind.toolchains.search import Search

# In comments too, since a file is granted whole.
_CREDENTIAL = (
    r"""(?i)(?:token|secret|passw|key|_auth|npmauth)(?!words)[\w-]*["']?\s*[=:]|://(?!git@)[^/\s]*@|://\S*\?"""
)


def holds_credential(text: str) -> bool:
    return bool(re.search(_CREDENTIAL, text))


def furnish(search: Search, entries: Mapping[str, bytes | str]) -> str:
    """A folder with these files (bytes) and links (str). It is named by its content, and no tool can change it."""
    name = hashlib.sha256(ascii(sorted(entries.items())).encode()).hexdigest()[:16]
    folder = os.path.join(search.tool_folder, "support", name)
    if search.exists(folder):
        return folder
    partial = private_dir(cache_dir(), f"{folder}.{os.urandom(6).hex()}.partial")
    try:
        for relative, content in entries.items():
            os.makedirs(os.path.dirname(path := f"{partial}/{relative}"), exist_ok=True)
            if isinstance(content, str):
                os.symlink(content, path)
            else:
                replace_file(path, content)
                os.chmod(path, 0o700 if content.startswith(b"#!") else 0o600)
        os.rename(partial, folder)
    except OSError:
        if not os.path.isdir(folder):  # Otherwise another process has just made it.
            raise
    finally:
        folders.remove(partial)
    return folder
