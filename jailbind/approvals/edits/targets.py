"""From the names that a model gives to the paths that a change may touch."""

import dataclasses
import os
import unicodedata

from jailbind.approvals.edits.encoding import refuse
from jailbind.errors import Refusal
from jailbind.policy import paths
from jailbind.policy import values as checks
from jailbind.policy.model import Argument
from jailbind.workspace.secrets import Secrecy
from jailbind.workspace.workspace import Workspace

_FILE, _NAME = Argument(type="path", access="write"), Argument(type="path", access="name")


def _plain(path: str) -> str:
    return unicodedata.normalize("NFKC", path)


@dataclasses.dataclass(frozen=True)
class Targets:
    """Each method gives a path relative to the workspace, or raises Refusal. `name` is what a refusal calls it."""

    workspace: Workspace
    secrecy: Secrecy

    def _resolved(self, name: str, text: str, argument: Argument) -> str:
        grant = paths.resolve(name, checks.check(name, text, argument), argument, self.workspace, self.secrecy)
        return grant.path[len(self.workspace.root) + 1 :]

    def file(self, text: str) -> str:
        """A file to write, new or not."""
        return self._resolved(text, text, _FILE)

    def entry(self, name: str, text: str, argument: Argument = _NAME) -> str:
        """A link is itself what is deleted or moved, and never the file that it leads to."""
        folder, leaf = os.path.split(checks.check(name, text, argument).rstrip("/"))
        path = os.path.join(self._resolved(name, folder or ".", _NAME), leaf)
        if os.path.islink(f"{self.workspace.root}/{path}"):
            self._resolved(name, folder or ".", dataclasses.replace(argument, pattern=None))
        else:
            found = self._resolved(name, text, argument)
            # Spelled another way, the name may have led through a link after all.
            if not found or _plain(found) != _plain(path):
                raise refuse(f"{name} must name a file or a folder in the workspace by its own name")
            path = found
        if why := self.workspace.why_unwritable(f"{self.workspace.root}/{path}", self.secrecy):
            raise Refusal("path_not_allowed", f"{name} is hidden or protected: {why}")
        return path
