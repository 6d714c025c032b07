"""A wrapped call that spells out a file's whole content. Its pin shows that change, so it needs no second pin."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jailbind.approvals.pin import Pin
from jailbind.fs.change import Change
from jailbind.fs.paths import beneath, real_path

_PATH = re.compile(r"(?i)(file_?)?path|file(_?name)?").fullmatch
_CONTENT = re.compile(r"(?i)contents?|text").fullmatch


class Spelled(NamedTuple):
    """The arguments' names only choose what the pin offers. What is placed is compared with what it showed."""

    # Relative to the workspace.
    path: str
    argument: str
    content: bytes

    def shown(self, exists: bool) -> str:
        how = "in place of all that it holds" if exists else "as a new file"
        return f"can write: {self.path}, with exactly the value of `{self.argument}`, {how}"

    def is_all_of(self, changes: Sequence[Change], approved: Pin) -> bool:
        if len(changes) != 1 or self.path not in approved.files:
            return False
        before, mode = approved.files[self.path], changes[0].mode
        is_plain = mode is None or (before is None and not mode & 0o113)
        return is_plain and changes[0] == Change(path=self.path, before=before, content=self.content, mode=mode)


def spelled_out(values: Mapping[str, Any], root: str, cwd: str) -> Spelled | None:
    texts = [name for name, value in values.items() if isinstance(value, str)]
    paths, contents = [*filter(_PATH, texts)], [*filter(_CONTENT, texts)]
    if len(paths) != 1 or len(contents) != 1:
        return None
    path = os.path.normpath(os.path.join(root, cwd, values[paths[0]]))
    if path == root or not beneath(path, root) or real_path(path) != path:
        return None
    return Spelled(path[len(root) + 1 :], contents[0], values[contents[0]].encode())
