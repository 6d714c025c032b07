"""The built-in tool `list`."""

import codecs
import os
import re
import stat
from collections.abc import Iterator
from typing import TYPE_CHECKING

from jailbind.result import few
from jailbind.tools.call import TOO_LARGE, Answer, Call
from jailbind.workspace.spelling import shown

if TYPE_CHECKING:
    from jailbind.workspace.drafts.overlay import Overlay

# Quoted, because a name can hold a line feed.
_ENTRY = re.compile(rb'^"(.*)"(/?)$', re.MULTILINE)


def _oddities(call: Call, names: list[str]) -> Iterator[str]:
    folder = call.bound.spec.grants[0].path
    if links := [name for name in names if name[-1] != "/" and os.path.islink(f"{folder}/{name}")]:
        yield f"links, which have no slash even if they lead to a folder: {few(map(shown, links), 10)}"
    # BusyBox has no way to print these.
    if any("?" in name and not os.path.lexists(f"{folder}/{name}") for name in names):
        yield "this host's ls may show ? for an unusual character; finding the file by a glob gives its exact name"


def _listed(call: Call) -> list[str]:
    ran = call.run(call.bound.spec.argv)
    if ran.ending:
        call.notes.append(TOO_LARGE)
    return [os.fsdecode(codecs.escape_decode(name)[0] + slash) for name, slash in _ENTRY.findall(ran.output)]


def _listed_in(call: Call, overlay: "Overlay") -> list[str]:
    """The draft's names are laid over the workspace's, which needs no copy of it."""
    folder = call.bound.spec.grants[0].path[len(overlay.root) + 1 :]
    is_real = not folder or overlay.real_kind(folder) == stat.S_IFDIR
    with call.seeing("workspace" if is_real else "draft"):
        names = {name.rstrip("/"): name for name in _listed(call)}
    for name in overlay.names.get(folder, ()):
        kind = overlay.kind(os.path.join(folder, name))
        names[name] = name + "/" * (kind == stat.S_IFDIR) if kind else ""
    return [names[name] for name in sorted(names, key=os.fsencode) if names[name]]


def answer(call: Call) -> Answer:
    draft = call.workspace.draft
    names = _listed_in(call, draft.overlay()) if draft else _listed(call)
    if not names:
        call.notes.append("the folder is empty")
    page = call.page(names, lambda name: f"{shown(name)}\n")
    call.notes += _oddities(call, names[call.values["offset"] - 1 :][: page.count("\n")])
    return Answer(page)
