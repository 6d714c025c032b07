"""What a failed call may have missed although nothing was denied: files that its copy lacks, variables, and room.

Only the tool's output tells of most of these, so each must also be true of the host.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from jailbind.audit.explain import paths
from jailbind.audit.explain.cause import mentions
from jailbind.audit.explain.finding import Finding, Remedy
from jailbind.audit.explain.paths import Surroundings
from jailbind.fs.paths import beneath, lies_under

# Every jail sets these for itself, or has no use for the operator's.
_OWN_VARIABLES = re.compile(r"PATH|HOME|USER|LOGNAME|SHELL|LANG|TERM|TMPDIR|(?:OLD)?PWD|VIRTUAL_ENV|(?:XDG|LC)_\w+")
_COMPLAINT = re.compile(
    r"(?i)error|not (?:set|defined|found)|unset|undefined|unbound|missing|required|must|\b(?:none|nil|null)\b"
).search
# Not as a key in a listing of the whole environment, which has what the jail does set.
_VARIABLE = re.compile(r"""\b[A-Z][A-Z0-9_]{3,}\b(?!['"]: )""").findall
# Not a place in a traceback, which is a file that was read.
_PATH = re.compile(r"""(?<![^\s'"`(=])(?:\.\.)?/[^\s'"`:,()]++(?!:\d)""").findall
_GLOB = re.compile(r"(?<![\w*])\*(\.\w+)").findall
_RLIMITS = {
    "file_size_mb": r"File too large|EFBIG|File size limit exceeded",
    "open_files": r"(?i:Too many open files)|EMFILE",
}
_MOST_PATHS = 1000


def _hidden(relative: str, here: Surroundings, seekers: tuple[str, ...] = ()) -> Finding:
    remedy = paths.remedy_for(path := f"{here.workspace}/{relative}", "read", here)
    return Finding(kind="hidden", action="read", target=path, processes=seekers, remedy=remedy)


def hidden_files(receipt: Mapping[str, Any], output: str, here: Surroundings) -> Iterator[Finding]:
    """The hidden files that the tool looked for in its copy, or that its output names."""
    rows = [row for row in receipt.get("denials") or () if row["kind"] == "absent"]
    seekers = {row["what"].replace("{copy}", here.workspace): (row["process"],) for row in rows}
    suffixes = tuple(_GLOB(output))
    for relative in here.withheld if here.profile.workspace == "copy" else ():
        path = f"{here.workspace}/{relative}"
        is_globbed = relative.endswith(suffixes) and mentions(output, os.path.dirname(relative) or ".")
        if path in seekers or (path not in here.committed and mentions(output, os.path.basename(path))):
            yield _hidden(relative, here, seekers.get(path, ()))
        elif is_globbed and path not in here.committed:
            yield replace(_hidden(relative, here), evidence=("the output has a pattern that matches it",))


def unsought(findings: Collection[Finding], here: Surroundings) -> list[Finding]:
    """The other hidden files. A program that only asks whether one exists leaves no trace."""
    known = {finding.target for finding in findings}
    names = [name for name in here.withheld if f"{here.workspace}/{name}" not in known]
    # The shallowest first: settings lie near the top, and dependencies' files deep.
    names.sort(key=lambda name: name.count("/"))
    return [_hidden(name, here) for name in names] if here.profile.workspace == "copy" else []


def _meant(word: str, cwd: str, here: Surroundings) -> Iterator[str]:
    """The paths on the host that a path in or above the copy could stand for."""
    if word.startswith(".."):
        # More steps up than the workspace has lead out of the mirror, to a file that was read.
        yield from [os.path.normpath(f"{cwd}/{word}")] * (word.count("../") <= cwd.count("/"))
    elif lies_under(word, here.private):
        top = f"/{here.workspace.split('/')[1]}/"
        yield from (
            os.path.normpath(word[found.start() :]) for found in re.finditer(f"(?=(?<=.){re.escape(top)})", word)
        )


def beside_the_copy(output: str, cwd: str, here: Surroundings, exists: Callable[[str], bool]) -> Iterator[Finding]:
    """What lies beside the workspace, and is absent beside its copy because no grant leads there."""
    words = list(dict.fromkeys(_PATH(output)))[:_MOST_PATHS] if here.profile.workspace == "copy" else []
    known = {here.workspace, *here.private, *here.profile.read, *here.profile.system}
    for path in dict.fromkeys(path for word in words for path in _meant(word[:4096], cwd, here)):
        if not (lies_under(path, known) or beneath(here.workspace, path)) and exists(path):
            evidence = ("the output names it, and it is beside the workspace but not beside the copy",)
            remedy = paths.remedy_for(path, "read", here)
            yield Finding(kind="outside", action="read", target=path, remedy=remedy, evidence=evidence)


def limits(output: str, here: Surroundings) -> Iterator[Finding]:
    """The kernel enforces these by an error, which the warden does not see."""
    for key, error in _RLIMITS.items():
        if re.search(error, output):
            remedy = Remedy(change={"limits": {key: 2 * getattr(here.profile.limits, key)}})
            evidence = ("the output has the error that it gives",)
            yield Finding(kind="limit", action=f"{key} limit", target=None, remedy=remedy, evidence=evidence)


def variables(output: str, operators: Collection[str], here: Surroundings) -> Iterator[Finding]:
    """The operator's variables that the tool complains about."""
    named = {name for line in filter(_COMPLAINT, output.splitlines()) for name in _VARIABLE(line)}
    for name in sorted(named.intersection(operators) - {*here.profile.pass_env, *dict(here.profile.env)}):
        if not _OWN_VARIABLES.fullmatch(name):
            remedy = Remedy(change={"pass_env": [name]}, warning="the tool could show its value to the model")
            evidence = ("the output names it, and it is set for you but not in the jail",)
            yield Finding(kind="variable", action="variable", target=name, remedy=remedy, evidence=evidence)
