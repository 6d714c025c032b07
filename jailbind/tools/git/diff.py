"""The built-in tool `git_diff`. A patch is shown only if each name that git gave for it may be."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from jailbind.cuts import PAGE_BYTES
from jailbind.errors import Refusal
from jailbind.result import few
from jailbind.tools import paging
from jailbind.tools.call import Answer, Call
from jailbind.tools.git import files, revisions, session
from jailbind.tools.git.hidden import has_content
from jailbind.tools.git.session import Git, literal
from jailbind.workspace.git import indexfile
from jailbind.workspace.spelling import shown

_PLAIN = ("--no-color", "--no-ext-diff", "--no-textconv", "--submodule=short", "--relative")
_LONGEST_LINE = 1000
# git tries each pathspec on each file.
_MOST_PATHSPECS = 200
# A folder of dependencies that nothing ignores would bury the real change.
_NEXT_FILE = re.compile(rb"(?m)^(?=diff --git )")
_MOST_UNTRACKED, _LARGEST_UNTRACKED = 200, 1 << 20


class Change(NamedTuple):
    status: str
    # Two for a rename or a copy: the old name, then the new.
    names: list[str]
    is_submodule: bool
    # What it is compared with, if git has not worked out the new content and the mode is the same.
    unsure_against: str | None


@dataclass
class Diff:
    patch: bytes = b""
    summary: list[str] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)


def _changes(raw: bytes) -> Iterator[Change]:
    records = iter(os.fsdecode(raw).split("\0")[:-1])
    for record in records:
        old_mode, new_mode, old, new, status = record[1:].split()
        names = [next(records, "") for _ in range(2 if status[0] in "RC" else 1)]
        is_unsure = status == "M" and old_mode == new_mode and not new.strip("0")
        yield Change(status[0], names, old_mode == new_mode == "160000", old if is_unsure else None)


def _is_of_work_tree(call: Call) -> bool:
    return not (call.values.get("staged") or revisions.is_range(call.values["revision"]))


def _empty_tree(git: Git) -> str:
    return indexfile.object_id(b"tree", b"", git.snapshot.oid_bytes)


def _options(git: Git) -> list[str]:
    return [*_PLAIN, f"--src-prefix=a/{git.folder}", f"--dst-prefix=b/{git.folder}"]


def _hidden(git: Git, names: list[str]) -> set[str]:
    withholds = git.call.workspace.restrictions(git.call.secrecy).withholds
    return {name for name in names if withholds(git.folder + name)}


def _add_tracked(git: Git, revision: str, path: str, diff: Diff) -> list[Change]:
    values = git.call.values
    words = [*_options(git), *["--cached"] * values.get("staged", False), revision, "--"]
    wants_patch = not values.get("names_only")
    # Usually no hidden file has changed, and one command gives both. git fails on one that it cannot open.
    both = (
        git.attempt(["diff", *git.submodule_options(), "--raw", "--patch", "-z", *words, literal(path)])
        if wants_patch
        else None
    )
    if both and both.status == 0 and not both.errors:
        ran = git.accept(both)
        raw, separator, patch = ran.output.partition(b"\0\0")
        raw += separator[:1]
    else:
        ran = git.compare("diff", ["--raw", "-z", *words, literal(path)])
        raw, patch = ran.output, None
    git.call.main = git.call.main or ran
    changes = list(_changes(raw))
    names = list(dict.fromkeys(name for change in changes for name in change.names))
    hidden = _hidden(git, names)
    same = {name for _, (name, *_), _, old in changes if old and name in hidden and has_content(git, name, old)}
    changes = [change for change in changes if change.names[0] not in same]
    diff.withheld += [git.folder + name for name in hidden - same]
    for change in changes:
        diff.summary.append(f"{change.status} {' -> '.join(shown(git.folder + name) for name in change.names)}\n")
    if patch is not None and not hidden:
        diff.patch += patch
    elif wants_patch and (wanted := [name for name in names if name not in hidden]):
        pathspecs = [*map(literal, wanted if len(wanted) <= _MOST_PATHSPECS else [path])]
        pathspecs += [f":(exclude,literal){name}" for name in sorted(hidden)]
        diff.patch += git.compare("diff", [*words, *pathspecs]).output
    return changes


def _is_large(git: Git, name: str) -> bool:
    path = f"{git.call.workspace.root}/{git.folder}{name}"
    return os.path.isfile(path) and os.lstat(path).st_size > _LARGEST_UNTRACKED


def _as_new(git: Git, names: set[str]) -> bytes | None:
    if not names:
        return b""
    index = session.index_of([git.repository.prefix + name for name in names], git.snapshot.oid_bytes)
    ran = git.attempt(["diff-index", "--patch", *_options(git), _empty_tree(git), "--"], index)
    if ran.status:
        git.call.warn(ran.errors)
        return None
    return git.accept(ran).output


def _add_untracked(git: Git, names: list[str], diff: Diff) -> None:
    call = git.call
    diff.summary += [f"? {shown(git.folder + name)}\n" for name in names]
    if not names or call.values.get("names_only"):
        return
    # The shallow ones first, since those are more often a person's or a model's.
    first = sorted(names, key=lambda name: name.count("/"))[:_MOST_UNTRACKED]
    hidden = _hidden(git, first)
    diff.withheld += [git.folder + name for name in hidden]
    wanted = {name for name in first if name not in hidden and name[-1] != "/" and not _is_large(git, name)}
    # A draft's copy has links in place of dependencies, so only its own files are read there.
    own = {name for name in wanted if git.folder + name in call.drafted}
    patch = _as_new(git, own)
    with call.seeing("workspace"):
        others = _as_new(git, wanted - own)
    if patch is None or others is None:
        wanted = set()  # One unreadable file must not cost the changes to the tracked ones.
    elif wanted:
        diff.patch += b"".join(sorted(_NEXT_FILE.split(patch + others))) if patch and others else patch + others
        listed = few((shown(git.folder + name) for name in sorted(wanted)), 5)
        call.notes.append(f"untracked, and shown as new: {listed}")
    if rest := [shown(git.folder + name) for name in names if name not in wanted and name not in hidden]:
        call.notes.append(f"untracked, and not shown here; read them instead: {few(rest, 10)}")


def _add(git: Git, revision: str, path: str, diff: Diff) -> None:
    is_unborn = revision == "HEAD" and not git.snapshot.has_commit
    word = _empty_tree(git) if is_unborn else revisions.checked(git, revision)
    changes = _add_tracked(git, word, path, diff)
    submodules = [git.folder + change.names[0] for change in changes if change.is_submodule]
    if not _is_of_work_tree(git.call):
        if submodules:
            git.call.notes.append(f"to look inside a submodule, give it as `path`: {few(map(shown, submodules))}")
        return
    listing = files.whole(git.call)
    _add_untracked(git, files.within(listing.untracked.get(git.folder, []), path), diff)
    for name, inner in files.submodules(git, path) if listing.submodules.get(git.folder) else ():
        # git calls a submodule changed only for its tracked files.
        if git.folder + name in submodules or listing.untracked.get(inner.folder) or not git.sees_into_submodules:
            _add(inner, "HEAD", ".", diff)


def _page(call: Call, diff: Diff) -> str:
    offset = call.values["offset"]
    names = [os.fsencode(shown(name)) for name in sorted(diff.withheld)]
    patch = diff.patch + b"".join(b"diff --git a/%s b/%s\n" % (name, name) for name in names)
    lines = paging.split(patch)
    longest = PAGE_BYTES if len(patch) <= PAGE_BYTES // 2 else _LONGEST_LINE
    if offset == 1 and longest == PAGE_BYTES and patch.isascii() and b"\0" not in patch:
        page = paging.Page(paging.decoded(patch), len(lines))
    else:
        page = call.fill(call.clipped(paging.decoded(line), longest) for line in lines[offset - 1 :])
    call.notes += paging.position(offset, page.lines, len(lines))
    if page.lines < len(lines) and offset == 1:
        call.notes.append(f"{len(diff.summary)} files differ; names_only lists them, and `path` picks one")
    call.unchanged = b"".join(lines[offset - 1 : offset - 1 + page.lines])
    if b"\nBinary files " in call.unchanged:
        call.notes.append("git shows no lines of a file that it takes for binary, by its content or by .gitattributes")
    if not (call.on_output or paging.is_utf8(call.unchanged)):
        call.notes.append(f"a file here is not UTF-8: {paging.NOT_UTF8}")
    return page.text


def _caveats(call: Call, differs: bool) -> Iterator[str]:
    path = call.values["path"]
    listing = files.whole(call) if _is_of_work_tree(call) else None
    if listing and (overlooked := files.within(listing.overlooked, path)):
        yield f"git has been told to overlook changes to {few(map(shown, overlooked), 5)}"
    if not differs:
        yield files.UNKNOWN if listing and files.is_unknown(call, path) else "there are no differences"


def answer(call: Call) -> Answer:
    git, path = Git.around(call, call.values["path"])
    git.require_repository()
    if call.values.get("staged") and revisions.is_range(call.values["revision"]):
        raise Refusal("invalid_arguments", "staged compares the index with one commit, and revision gives two")
    diff = Diff()
    _add(git, call.values["revision"], path, diff)
    call.notes += _caveats(call, bool(diff.summary))
    if call.values.get("names_only"):
        return Answer(call.page(diff.summary))
    return Answer(_page(call, diff), diff.withheld)
