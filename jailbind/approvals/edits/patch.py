"""A patch as models write it: a unified diff whose counts may be wrong, or the `*** Begin Patch` form. No I/O."""

import codecs
import os
import re
from dataclasses import dataclass, field

from jailbind.approvals.edits.encoding import refuse

_RANGES = re.compile(r"@@+ ?-(\d{1,9})(?:,(\d{1,9}))? \+\d{1,9}(?:,(\d{1,9}))? ?@@").match
_SECTION = re.compile(r"\*\*\* (Add File|Delete File|Update File|Move to): *(.*?)\s*$").match
_GIT_HEADER = re.compile(r"(new file mode|deleted file mode|new mode|(?:rename|copy) (?:from|to)) (.+)").match
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_TIME = re.compile(r"\t.*|(?<! ) +\d{4}-\d\d-\d\d \d\d:\d\d.*")
# Git's own, and those of its `diff.mnemonicPrefix`.
_PREFIXES = (("a/", "b/"), ("i/", "w/"), ("c/", "w/"), ("c/", "i/"))
_BEGIN, _END = "*** Begin Patch", "*** End Patch"
_MODES = {"100644": False, "100755": True}


@dataclass
class Hunk:
    header: str
    # The line that it claims to start at, counting from 0.
    start: int | None = None
    # Lines of the file, such as a function's first, that it comes after.
    anchors: list[str] = field(default_factory=list)
    # What follows a unified header. It may be cut short or out of date, so it only helps to choose between places.
    hint: str = ""
    # Each starts with " ", "-", "+" or a backslash, or is empty.
    lines: list[str] = field(default_factory=list)
    at_end: bool = False


@dataclass
class Section:
    """What is done to one file. `old` is None for a new file, and `new` for one that is deleted."""

    old: str | None
    new: str | None
    hunks: list[Hunk] = field(default_factory=list)
    executable: bool | None = None
    # "rename" or "copy", where the patch says so.
    relation: str | None = None

    @property
    def starts_empty(self) -> bool:
        """`diff -N` gives a new file its own name on both sides."""
        return len(self.hunks) == 1 and self.hunks[0].header.startswith("@@ -0,0 ")


def _name(text: str) -> str | None:
    if quoted := re.match(_QUOTED, text):
        try:
            return os.fsdecode(codecs.escape_decode(quoted[0][1:-1].encode())[0])
        except ValueError:
            raise refuse(f"the name {text} is not quoted as git quotes it") from None
    name = _TIME.sub("", text).strip()
    return None if name == "/dev/null" else name


def _without_prefixes(old: str | None, new: str | None) -> tuple[str | None, str | None]:
    if (old or "a/").startswith("a/") and (new or "b/").startswith("b/"):
        return old and old[2:], new and new[2:]
    if old and new and (old[:2], new[:2]) in _PREFIXES and old[2:] == new[2:]:
        return old[2:], new[2:]
    # A model may give only one of the two.
    return (old, old) if new == f"b/{old}" else (new, new) if old == f"a/{new}" else (old, new)


def _git_names(text: str) -> tuple[str | None, str | None]:
    """A name can hold spaces. Unless the two are the same, later lines give them again."""
    half = len(text) // 2
    pair = re.fullmatch(rf"({_QUOTED}|\S+) ({_QUOTED}|\S+)", text)
    old, new = pair.groups() if pair else (text[:half], text[half + 1 :])
    return _without_prefixes(_name(old), _name(new))


def _starts_file(lines: list[str], at: int) -> bool:
    return lines[at].startswith("--- ") and at + 1 < len(lines) and lines[at + 1].startswith("+++ ")


def _next_header(lines: list[str], at: int) -> int:
    while at < len(lines) and not (lines[at].startswith(("@@", "diff ", "Index: ", "```")) or _starts_file(lines, at)):
        at += 1
    return at


def _only_prose_follows(lines: list[str], start: int) -> bool:
    """Up to the next header there is nothing, or only text that an empty line sets apart."""
    rest = lines[start : _next_header(lines, start)]
    return not (rest and rest[0]) and not any(line.startswith((" ", "+", "-", "\\")) for line in rest)


def _counted_end(lines: list[str], at: int, old: int, new: int) -> int | None:
    """Where the hunk ends if its counts are right. Only they can tell a removed `-- x` from a file's header."""
    while (old > 0 or new > 0) and at < len(lines) and (sign := lines[at][:1]) in " +-\\":
        if _starts_file(lines, at) and lines[at].startswith(("--- a/", "--- /dev/null")):
            return None
        old, new, at = old - (sign in " -"), new - (sign in " +"), at + 1
    at += at < len(lines) and lines[at].startswith("\\")
    # `git format-patch` ends with a signature.
    is_signed = lines[at : at + 1] == ["-- "] and bool(re.match(r"\d", "".join(lines[at + 1 : at + 2])))
    return at if old == new == 0 and (is_signed or _only_prose_follows(lines, at)) else None


def _unified_hunk(lines: list[str], at: int) -> tuple[Hunk, int]:
    hunk, end = Hunk(lines[at], hint=lines[at].strip("@ \t").rpartition("@@")[2].strip()), None
    if ranges := _RANGES(lines[at]):
        hunk.hint = lines[at][ranges.end() :].strip()
        first, old, new = (int(number or 1) for number in ranges.groups())
        hunk.start = max(first - 1, 0) if old else first
        end = _counted_end(lines, at + 1, old, new)
    if end is not None:
        hunk.lines = [line or " " for line in lines[at + 1 : end]]
        return hunk, end + (lines[end : end + 1] == ["-- "])
    end = _next_header(lines, at + 1)
    hunk.lines = lines[at + 1 : end]
    return hunk, end


def _git_header(section: Section, key: str, value: str) -> None:
    if key.endswith("mode"):
        if key == "deleted file mode":
            section.new = None
            return
        if value.strip() not in _MODES:
            raise refuse(f"{section.new}: a patch cannot make a link or a submodule (mode {value})")
        section.executable = _MODES[value.strip()]
        section.old = None if key == "new file mode" else section.old
    elif key.endswith("from"):
        section.relation, section.old = key.split()[0], _name(value)
    else:
        section.new = _name(value)


def _are_names_of(section: Section, old: str | None, new: str | None) -> bool:
    """Beside /dev/null, a name still has any prefix but the usual one."""
    pairs = ((old, section.old), (new, section.new))
    return all(not name or (known and known in (name, name[2:])) for name, known in pairs)


def _unified(lines: list[str]) -> list[Section]:
    sections: list[Section] = []
    at, in_git_header = 0, False
    while at < len(lines):
        line, following = lines[at], at + 1
        if line.startswith("diff --git "):
            sections.append(Section(*_git_names(line.removeprefix("diff --git "))))
            in_git_header = True
        elif _starts_file(lines, at):
            names = _without_prefixes(_name(line[4:]), _name(lines[at + 1][4:]))
            if in_git_header and _are_names_of(sections[-1], *names):
                sections[-1].old, sections[-1].new = names[0] and sections[-1].old, names[1] and sections[-1].new
            else:
                sections.append(Section(*names))
            following, in_git_header = at + 2, False
        elif line.startswith("@@"):
            if not sections:
                raise refuse(f"line {at + 1} of the patch starts a hunk before any `--- a/FILE` and `+++ b/FILE`")
            hunk, following = _unified_hunk(lines, at)
            sections[-1].hunks.append(hunk)
            in_git_header = False
        elif in_git_header and (header := _GIT_HEADER(line)):
            _git_header(sections[-1], header[1], header[2])
        elif line.startswith(("GIT binary patch", "Binary files ")):
            raise refuse(f"line {at + 1} of the patch changes a binary file, which a patch cannot do here")
        elif sections and line.startswith("+") and not (sections[-1].old or sections[-1].hunks):
            # A new file's lines need no header.
            following = _next_header(lines, at)
            sections[-1].hunks = [Hunk("@@", lines=lines[at:following])]
        elif sections and line.startswith(("+", "-")):
            raise refuse(f"line {at + 1} of the patch is a change outside any hunk; start each hunk with @@")
        at = following
    return sections


def _envelope(lines: list[str]) -> list[Section]:
    sections: list[Section] = []
    is_open = False
    for number, line in enumerate(lines, 1):
        hunks = sections[-1].hunks if sections else []
        if line.rstrip() in (_BEGIN, _END):
            is_open = "Begin" in line
        elif not is_open and not _SECTION(line):
            continue
        elif (header := _SECTION(line)) and header[1] != "Move to":
            old, new = (None if header[1] == verb else header[2] for verb in ("Add File", "Delete File"))
            sections.append(Section(old, new))
            is_open = True
        elif not sections:
            if line.strip():
                raise refuse(f"line {number} of the patch comes before any `*** Update File: NAME`")
        elif header:
            sections[-1].new, sections[-1].relation = header[2], "rename"
        elif line.rstrip() == "*** End of File" and hunks:
            hunks[-1].at_end = True
        elif line.startswith("@@"):
            if not hunks or hunks[-1].lines:
                hunks.append(Hunk(line))
            if ranges := _RANGES(line):
                hunks[-1].start = max(int(ranges[1]) - (ranges[2] != "0"), 0)
            elif anchor := line.strip("@ \t"):
                hunks[-1].anchors.append(anchor)
        elif hunks:
            hunks[-1].lines.append(line)
        elif line.startswith(("--- ", "+++ ")) and line.rstrip().endswith((sections[-1].new or "", "/dev/null")):
            continue  # A unified diff's header, which only says the name again.
        elif line or not sections[-1].old:
            hunks.append(Hunk("@@", lines=[line]))
    if is_open:
        raise refuse("the patch has no `*** End Patch` line, so the call may have been truncated")
    return sections


def parse(patch: str) -> list[Section]:
    patch = patch.removeprefix("\ufeff")
    if patch.count("\n") == patch.count("\r\n"):
        # Its own headers end in CRLF too, so these endings say nothing of any file's.
        patch = patch.replace("\r\n", "\n")
    lines = patch.removesuffix("\n").split("\n")
    if any(map(_SECTION, lines)):
        sections = _envelope(lines)
    else:
        # Some models put a unified diff between these two lines.
        sections = _unified(["```" if line.rstrip() in (_BEGIN, _END) else line for line in lines])
    if not sections:
        raise refuse("the patch names no file; give a unified diff, or one from `*** Begin Patch` to `*** End Patch`")
    for section in sections:
        for hunk in section.hunks:
            # Empty lines at the end only set it apart from what follows.
            while hunk.lines and not hunk.lines[-1]:
                hunk.lines.pop()
        is_told = section.hunks or section.relation or section.executable is not None
        if not (section.old or section.new) or (section.old and section.new and not is_told):
            raise refuse(f"the patch has no hunk for {section.new or 'a file'}, so the call may have been truncated")
    return sections
