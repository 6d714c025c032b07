"""The built-in tool `list`."""

import codecs
import os
import re
from collections.abc import Iterator

from jailbind.result import few
from jailbind.tools.call import TOO_LARGE, Answer, Call
from jailbind.workspace.spelling import shown

# Quoted, because a name can hold a line feed.
_ENTRY = re.compile(rb'^"(.*)"(/?)$', re.MULTILINE)


def _oddities(call: Call, names: list[str]) -> Iterator[str]:
    folder = call.bound.spec.grants[0].path
    if links := [name for name in names if name[-1] != "/" and os.path.islink(f"{folder}/{name}")]:
        yield f"links, which have no slash even if they lead to a folder: {few(map(shown, links), 10)}"
    # BusyBox has no way to print these.
    if any("?" in name and not os.path.lexists(f"{folder}/{name}") for name in names):
        yield "this host's ls may show ? for an unusual character; finding the file by a glob gives its exact name"


def answer(call: Call) -> Answer:
    ran = call.run(call.bound.spec.argv)
    if ran.ending:
        call.notes.append(TOO_LARGE)
    names = [os.fsdecode(codecs.escape_decode(name)[0] + slash) for name, slash in _ENTRY.findall(ran.output)]
    if not names:
        call.notes.append("the folder is empty")
    page = call.page(names, lambda name: f"{shown(name)}\n")
    call.notes += _oddities(call, names[call.values["offset"] - 1 :][: page.count("\n")])
    return Answer(page)
