"""The built-in tool `list`."""

import codecs
import os
import re

from jailbind.tools.call import TOO_LARGE, Answer, Call
from jailbind.workspace.spelling import shown

# Quoted, because a name can hold a line feed.
_ENTRY = re.compile(rb'^"(.*)"(/?)$', re.MULTILINE)


def answer(call: Call) -> Answer:
    ran = call.run(call.bound.spec.argv)
    if ran.ending:
        call.notes.append(TOO_LARGE)
    names = [codecs.escape_decode(name)[0] + slash for name, slash in _ENTRY.findall(ran.output)]
    if not names:
        call.notes.append("the folder is empty")
    lines = [f"{shown(os.fsdecode(name))}\n" for name in names]
    return Answer(call.page(lines))
