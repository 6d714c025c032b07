"""The built-in tool `search`. git is given the list of files as its index, so it opens no other."""

import functools
import heapq
import operator
import os
import re
from typing import NamedTuple

from jailbind.errors import Refusal
from jailbind.fs.paths import lies_under
from jailbind.jail.spec import Layer
from jailbind.result import few
from jailbind.tools import globs, paging, patterns
from jailbind.tools.call import TOO_LARGE, Answer, Call, Ran
from jailbind.tools.git import files, session
from jailbind.tools.read import marked_encoding
from jailbind.workspace.spelling import shown

_LONGEST_LINE, _BEFORE_MATCH = 500, 150
# Only a matching line has a column.
_RECORD = re.compile(rb"Binary file ([^\0]*?) matches\n|--\n|([^\0]+)\0(\d+)\0(?:(\d+)\0)?([^\n]*)\n")
# git names a binary file only if it matches, which UTF-16 never does. This finds a NUL near such a file's start.
# git tries it anew after every match, so it must give up at the first sight of text, or take quadratic time.
_EARLY_NUL = r"\x00|\n[^\x00-\x08\x0e-\x1f]{32}(*COMMIT)(*F)"
_GAVE_UP = "the pattern takes too many steps on some long line; make it simpler, or leave that file out with glob"
_STRAY_BYTE = r"(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})[\x80-\xbf](*SKIP)(*F)|[\x80-\xff]"
# Not opened unless the call names them, since these are a fifth of some projects' files.
_NEVER_TEXT = re.compile(r"(?s).*(?:\.(?:png|jpe?g|gif|ico|webp|woff2?|ttf|zip|gz|jar|pyc)|/LC_MESSAGES/[^/]*\.mo)")
_MOST_SAMPLED = 200


# The name of a binary file, or else a line's file, number, column in bytes, and text. All are empty for a gap.
Line = tuple[bytes, bytes, bytes, bytes, bytes]
_GAP: Line = (b"", b"", b"", b"", b"")
_name = operator.itemgetter(1)


class Selection(NamedTuple):
    indexes: dict[Layer, bytes]
    names: frozenset[str]
    withheld: list[str]
    binary: list[str]


def _indexes(names: frozenset[str], drafted: frozenset[str]) -> dict[Layer, bytes]:
    """The draft's files are searched apart from the rest, which needs no copy of the workspace."""
    own = names & drafted
    if not own:
        return {"workspace": session.index_of(names)}
    return {"workspace": session.index_of(names - own), "draft": session.index_of(own)}


@functools.lru_cache(8)
def _selected(scope: files.Scope, hidden: frozenset[str], glob: str, drafted: frozenset[str]) -> Selection:
    names = list(filter(globs.matcher(glob, scope.path), scope.names)) if glob else scope.names
    withheld = [name for name in names if lies_under(name, hidden)] if hidden else []
    binary = [] if glob or len(names) == 1 else list(filter(_NEVER_TEXT.fullmatch, names))
    wanted = frozenset(names).difference(withheld, binary)
    return Selection(_indexes(wanted, drafted), wanted, withheld, binary)


def _parsed(ran: Ran) -> tuple[list[Line], set[str], set[str]]:
    """The lines, the binary files, and the text files with a line of which only its NUL is known to match."""
    # Without an ending, a line that was cut would be tried again from each of its characters.
    records: list[Line] = _RECORD.findall(ran.output + b"\n" if ran.ending else ran.output)
    lines: list[Line] = []
    binary, unsure = set(), set()
    for line in records:
        whole, name, _, column, text = line
        if whole:
            binary.add(os.fsdecode(whole))
        elif b"\0" in text and column and text.index(b"\0") == int(column) - 1:
            unsure.add(os.fsdecode(name))
        elif name or (lines and lines[-1][1]):
            lines.append(line)
    return lines[:-1] if lines and not lines[-1][1] else lines, binary, unsure


def _rendered(call: Call, line: Line) -> str:
    _, name, number, column, text = line
    if not name:
        return "--\n"
    body, mark = paging.decoded(text), ":" if column else "-"
    if len(body) > _LONGEST_LINE:
        start = len(paging.decoded(text[: int(column or 1) - 1])) - _BEFORE_MATCH
        body = call.clipped(body, _LONGEST_LINE, max(0, min(start, len(body) - _LONGEST_LINE)))
    return f"{shown(os.fsdecode(name))}{mark}{number.decode()}{mark}{body}\n"


def _grep(call: Call, index: bytes) -> Ran:
    values = call.values
    words = ["-n", "--column", *["-i"] * values.get("ignore_case", False)]
    if values.get("context") and not values.get("names_only"):
        words.append(f"-C{values['context']}")
    pattern, is_literal = values["pattern"], values.get("literal", False)
    wanted = [f"-e{one}" for one in (*patterns.for_git(pattern, is_literal), _EARLY_NUL)]
    # Brackets make git try each line by itself, which is slower.
    by_line = not is_literal and patterns.minds_line_feeds(pattern)
    ran = session.grep(call, index, [*words, *(["(", *wanted, ")"] if by_line else wanted)])
    if "match failed" in ran.errors:
        call.notes.append(_GAVE_UP)
    if problem := re.match(r"(?s)fatal: -e option, '.*': (.*)", ran.errors):
        raise Refusal(
            "invalid_arguments",
            f"pattern is no valid regular expression: {problem[1].strip()}. For plain text, set literal",
        )
    return call.accept(ran, (0, 1))


def _found(call: Call, indexes: dict[Layer, bytes]) -> tuple[list[Line], set[str], set[str]]:
    """As `_parsed` gives it, for all the layers."""
    parts = []
    for layer, index in indexes.items():
        with call.seeing(layer):
            ran = _grep(call, index)
        call.main = call.main if call.main and call.main.status == 0 else ran
        call.notes += [TOO_LARGE] * bool(ran.ending)
        parts.append(_parsed(ran))
    if len(parts) == 1:
        return parts[0]
    lines: list[Line] = []
    has_gaps = call.values.get("context") and not call.values.get("names_only")
    for line in heapq.merge(*(filter(_name, part[0]) for part in parts), key=_name):
        if has_gaps and lines and (lines[-1][1], int(lines[-1][2]) + 1) != (line[1], int(line[2])):
            lines.append(_GAP)
        lines.append(line)
    return lines, parts[0][1] | parts[1][1], parts[0][2] | parts[1][2]


def _note_binaries(call: Call, found: set[str], by_name: list[str]) -> None:
    binary = sorted(found)
    marked = {name: marked_encoding(files.start_of(call, name)) for name in binary[:_MOST_SAMPLED]}
    if wide := [f"{shown(name)} ({encoding})" for name, encoding in marked.items() if encoding]:
        call.notes.append(f"not searched, because they are not UTF-8: {few(wide)}")
    if rest := [name for name in binary if not marked.get(name)] + by_name:
        listed = few([*map(shown, rest[:3]), *rest[3:]], 3)
        call.notes.append(f"not searched, because they are binary or not UTF-8: {listed}")


def _not_utf8(call: Call, scope: files.Scope, names: frozenset[str]) -> set[str]:
    """Each file is looked at once for as long as it stays the same, since this takes as long as a search."""
    known = scope.is_utf8
    if unknown := names.difference(known):
        words = ["-l", f"-e{_STRAY_BYTE}"]
        output = b""
        for layer, index in _indexes(unknown, call.drafted).items():
            with call.seeing(layer):
                output += call.accept(session.grep(call, index, words, as_bytes=True), (0, 1)).output
        known |= dict.fromkeys(unknown, True) | dict.fromkeys(os.fsdecode(output).split("\0")[:-1], False)
    return {name for name in names if known.get(name) is False}


def _page(call: Call, lines: list[Line]) -> str:
    if call.values.get("names_only"):
        return call.page(list(dict.fromkeys(line[1] for line in lines)), lambda name: f"{shown(os.fsdecode(name))}\n")
    return call.page(lines, functools.partial(_rendered, call))


def answer(call: Call) -> Answer:
    values = call.values
    pattern, is_literal = values["pattern"], values.get("literal", False)
    scope = files.scope(call)
    glob = globs.from_workspace(values.get("glob", ""), call.workspace.root)
    indexes, names, withheld, never_text = _selected(scope, files.hidden(call), glob, call.drafted)
    size = len(names)
    lines, binary, unsure = _found(call, indexes)
    page = _page(call, lines)
    if "\n" in pattern.strip("\n"):
        call.notes.append("each line of the pattern was searched for by itself")
    garbled = {os.fsdecode(name) for _, name, _, _, text in lines if not (text.isascii() or paging.is_utf8(text))}
    # In another encoding, an accent matches neither itself nor a wildcard.
    could_miss = not lines and not is_literal and re.search(r"(?<!\\)\.|\[\^|\\[wSWD]", pattern)
    if could_miss or size == 1 or patterns.depends_on_encoding(pattern):
        garbled.update(_not_utf8(call, scope, names) - binary)
    if garbled:
        listed = few(map(shown, sorted(garbled)))
        call.notes.append(f"not UTF-8, so only their ASCII text can match, and {paging.NOT_UTF8}: {listed}")
    _note_binaries(call, binary, never_text)
    if unsure:
        call.notes.append(f"lines that hold a NUL byte may have been missed in {few(map(shown, sorted(unsure)))}")
    if not lines:
        among = f" in the {size} files that the glob selects" if glob and size > 1 else ""
        selected = " that the glob selects" * bool(glob)
        call.notes.append(f"no line matches{among}" if size else f"there is no file to search{selected}")
        is_globs_fault = glob and not (size or withheld)
        call.notes += (
            globs.hints(glob, scope.path, scope.names) if is_globs_fault else patterns.hints(pattern, is_literal)
        )
        call.notes += files.caveats(call, scope)
    return Answer(page, withheld, exit_code=int(not lines))
