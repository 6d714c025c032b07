"""A set of changes as lines for a person. Every line is escaped here, so no interface can forget to."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from jailbind.errors import Refusal
from jailbind.fs import diffs
from jailbind.fs.change import FOLDER, LINK, Change, digest, is_file
from jailbind.text import exact

# Plain text, and the name of a style.
Line = tuple[str, str | None]


class Difference(NamedTuple):
    """One change, as it is shown."""

    path: str
    # Such as "modify a.txt".
    title: str
    added: int
    removed: int
    # What will run the file without being asked, if anything.
    run_by: str | None
    lines: list[Line]


def _title(change: Change) -> str:
    path, before = exact(change.path), change.before or ""
    if change.source:
        title = f"move {exact(change.source)} to {path}"
    elif change.removes:
        title = f"delete {path}" + (f" (a link to {exact(before[len(LINK) :])})" if before.startswith(LINK) else "")
    else:
        title = f"{'modify' if before else 'create'} {path}"
    title += "/" * (change.folder or (change.removes and before == FOLDER))
    return title + ("" if change.mode is None else f" (mode {change.mode:o})")


def _text(sign: str, lines: list[bytes], style: str | None) -> Iterator[Line]:
    for line in lines:
        text = line.removesuffix(b"\n").decode(errors="surrogateescape")
        yield sign + exact(text), style
        if not line.endswith(b"\n"):
            yield "\\ No newline at end of file", "dim"


def _body(change: Change, read: Callable[[str], bytes | None], shows_moved: bool) -> Iterator[Line]:
    path, state = (change.source, change.moved) if change.source else (change.path, change.before)
    is_renamed = change.source is not None and change.after == state
    if is_renamed and not shows_moved:
        return
    try:
        old, new = read(path) if is_file(state) else None, change.content
        if is_file(state) and digest(old) != state:
            yield "The file has changed since; this can no longer be approved.", "yellow"
            return
    except Refusal as refusal:
        yield f"The old content is not shown: {refusal.detail}.", "yellow"
        old, new = None, change.content
    if change.source and shows_moved:
        old, new = None, old if new is None else new
    if b"\0" in (old or b""):
        yield f"-(binary, {len(old or b'')} bytes)", "red"
        old = None
    # New content is shown even where it looks binary: one NUL must not hide a script from the person.
    before, after = diffs.split_lines(old), diffs.split_lines(new)
    for hunk in diffs.hunks(before, after):
        yield f"@@ line {hunk[0][3] + 1} @@", "cyan"
        for kind, old_from, old_to, new_from, new_to in hunk:
            if kind == "equal":
                yield from _text(" ", before[old_from:old_to], None)
            else:
                yield from _text("-", before[old_from:old_to], "red")
                yield from _text("+", after[new_from:new_to], "green")


def warning(path: str, run_by: str) -> Line:
    return f"! {exact(path)} runs by itself, outside any jail: {exact(run_by)}", "yellow"


def _one_by_one(changes: Sequence[Change]) -> Iterator[Change]:
    """A move speaks for both of its ends. What something else displaces is shown going, as a deletion.

    A plain new folder is left to its files.
    """
    sources = {change.source for change in changes}
    filled = {change.path.rpartition("/")[0] for change in changes if not change.removes}
    for change in changes:
        is_kept = (is_file(change.before) and is_file(change.after)) or change.before == change.after
        if change.before and not (is_kept and not change.source):
            if change.path not in sources:
                yield Change(path=change.path, before=change.before)
            change = dataclasses.replace(change, before=None)
        if not (change.removes or (change.folder and change.mode is None and change.path in filled)):
            yield change


def differences(
    changes: Sequence[Change], read: Callable[[str], bytes | None], run_by: Mapping[str, str]
) -> list[Difference]:
    """`read` gives a path's old content. Files that run by themselves come first."""
    found = []
    for change in _one_by_one(changes):
        flagged = [path for path in (change.path, change.source) if path and path in run_by]
        # A file that is moved to where it will be run is as good as new there, so all of it is shown.
        title, body = _title(change), list(_body(change, read, shows_moved=change.path in run_by))
        styles = [style for _, style in body]
        lines = [(title, "bold"), *(warning(path, run_by[path]) for path in flagged), *body]
        runner = run_by[flagged[0]] if flagged else None
        found.append(Difference(change.path, title, styles.count("green"), styles.count("red"), runner, lines))
    return sorted(found, key=lambda difference: difference.run_by is None)


def extent(found: Sequence[Difference]) -> str:
    """Such as "2 files (+5 -1)"."""
    added, removed = sum(each.added for each in found), sum(each.removed for each in found)
    return f"{len(found)} file{'s' * (len(found) != 1)} (+{added} -{removed})"
