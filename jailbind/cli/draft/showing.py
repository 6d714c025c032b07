"""A review on the terminal: in colour, with the changed words marked, through the pager."""

import difflib
import itertools
import os
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from typing import TextIO

from jailbind.approvals.differences import Line
from jailbind.approvals.review import Review
from jailbind.cli.render import paint
from jailbind.fs.paths import beneath

_WORDS = re.compile(r"\w+|\s+|.").findall
_MARK, _UNMARK = "\x1b[7m", "\x1b[27m"
_MOST_WORDS = 300
# Lines that have less than this in common are not versions of one another, and marks would only be noise.
_ALIKE = 0.5


def _marked(old: str, new: str) -> tuple[str, str]:
    before, after = _WORDS(old[1:]), _WORDS(new[1:])
    if len(before) + len(after) > _MOST_WORDS:
        return old, new
    if (matcher := difflib.SequenceMatcher(None, before, after, autojunk=False)).ratio() < _ALIKE:
        return old, new
    old, new = old[0], new[0]
    for kind, old_from, old_to, new_from, new_to in matcher.get_opcodes():
        went, came = "".join(before[old_from:old_to]), "".join(after[new_from:new_to])
        old += f"{_MARK}{went}{_UNMARK}" if went and kind != "equal" else went
        new += f"{_MARK}{came}{_UNMARK}" if came and kind != "equal" else came
    return old, new


def _coloured(lines: Sequence[Line], stream: TextIO) -> Iterator[str]:
    def painted(marked: str, style: str) -> str:
        # Painting escapes its text, so the marks are put in afterwards.
        return paint("X", style, stream).replace("X", marked)

    texts = [paint(text, style, stream) for text, style in lines]
    if paint("", "red", stream):
        signs = [text[:1] if style in ("red", "green") else "" for text, style in lines]
        runs = [(sign, [*places]) for sign, places in itertools.groupby(range(len(lines)), signs.__getitem__)]
        for (first, removed), (second, added) in itertools.pairwise(runs):
            for old, new in zip(removed, added, strict=False) if (first, second) == ("-", "+") else ():
                went, came = _marked(lines[old][0], lines[new][0])
                texts[old], texts[new] = painted(went, "red"), painted(came, "green")
    return (f"{text}\n" for text in texts)


def _pager(workspace: str) -> list[str] | None:
    try:
        words = shlex.split(os.environ.get("PAGER", "less"))
    except ValueError:
        return None

    # The pager runs in no jail, so it must not be the workspace's, as one in an active virtual environment would be.
    def is_outside(path: str) -> bool:
        return os.path.isabs(path) and not beneath(os.path.realpath(path), workspace)

    program = shutil.which(words[0], path=os.pathsep.join(filter(is_outside, os.get_exec_path()))) if words else None
    return [program, *words[1:]] if program and is_outside(program) else None


def page(review: Review, stream: TextIO, pager: bool = True) -> None:
    lines = review.lines()
    text = "".join(_coloured(lines, stream))
    is_long = stream.isatty() and len(lines) >= shutil.get_terminal_size().lines
    stream.flush()
    if pager and is_long and (command := _pager(review.workspace)):
        # Colours pass, and long lines are wrapped whatever the person's own options: none may be cut off.
        env = os.environ | {"LESS": f"{os.environ.get('LESS', '-FX')} -R -+S"}
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=stream, env=env, cwd="/") as child:
            # Ctrl-C is the pager's while it has the terminal.
            previous = signal.signal(signal.SIGINT, signal.SIG_IGN)
            try:
                child.communicate(text.encode(stream.encoding, "backslashreplace"))
            finally:
                signal.signal(signal.SIGINT, previous)
        if child.returncode == 0:
            return
    stream.write(text)
    stream.flush()
