"""What every client is told, and what it takes to start one."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jailbind.fs.files import replace_file

SERVER = "jailbind"


class Session(NamedTuple):
    # The client's executable, and the words that the user gave for it.
    program: str
    words: Sequence[str]
    workspace: str
    # The command of jailbind's MCP server, and the variables that its policy reads.
    server: Sequence[str]
    variables: Sequence[str]
    # How long a call can take.
    seconds: int
    instructions: str
    # For the files that this start needs. No tool can read it.
    folder: str

    def write(self, name: str, content: object) -> str:
        path = os.path.join(self.folder, name)
        replace_file(path, (content if isinstance(content, str) else json.dumps(content)).encode())
        return path


class Launch(NamedTuple):
    argv: Sequence[str]
    env: Mapping[str, str]
    # What the client can still do without jailbind, as sentences.
    remaining: Sequence[str] = ()
