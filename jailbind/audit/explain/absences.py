"""What a failed call may have missed although nothing was denied: hidden files in a copy, and variables. No I/O."""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from jailbind.audit.explain import paths
from jailbind.audit.explain.cause import mentions
from jailbind.audit.explain.finding import Finding, Remedy
from jailbind.audit.explain.paths import Surroundings

# Every jail sets these for itself, or has no use for the operator's.
_OWN_VARIABLES = re.compile(r"PATH|HOME|USER|LOGNAME|SHELL|LANG|TERM|TMPDIR|(?:OLD)?PWD|VIRTUAL_ENV|(?:XDG|LC)_\w+")
_COMPLAINT = re.compile(r"(?im)^.*(?:error|not (?:set|defined|found)|unset|undefined|unbound|missing|required|must).*$")


def hidden_files(receipt: Mapping[str, Any], output: str, here: Surroundings) -> Iterator[Finding]:
    """The hidden files that the tool looked for in its copy, or that its output names."""
    rows = [row for row in receipt.get("denials") or () if row["kind"] == "absent"]
    seekers = {row["what"].replace("{copy}", here.workspace): (row["process"],) for row in rows}
    for relative in here.withheld if here.profile.workspace == "copy" else ():
        path = f"{here.workspace}/{relative}"
        if path in seekers or (path not in here.committed and mentions(output, os.path.basename(path))):
            remedy = paths.remedy_for(path, "read", here)
            yield Finding(kind="hidden", action="read", target=path, processes=seekers.get(path, ()), remedy=remedy)


def variables(output: str, operators: Collection[str], here: Surroundings) -> Iterator[Finding]:
    """The operator's variables that the tool complains about."""
    named = set(re.findall(r"\b[A-Z][A-Z0-9_]{3,}\b", "\n".join(_COMPLAINT.findall(output))))
    for name in sorted(named.intersection(operators) - {*here.profile.pass_env, *dict(here.profile.env)}):
        if not _OWN_VARIABLES.fullmatch(name):
            remedy = Remedy(change={"pass_env": [name]}, warning="the tool could show its value to the model")
            yield Finding(kind="variable", action="variable", target=name, remedy=remedy)
