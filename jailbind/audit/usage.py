"""What a traced call used, in terms that hold on another machine and in another checkout. No I/O."""

import functools
import glob
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jailbind.fs.paths import beneath
from jailbind.text import printable
from jailbind.tools.observations import added

Receipt = Mapping[str, Any]

# What a tool builds and runs in scratch or in its cache has a new name each time.
SELF_MADE = "{scratch}/*"


class Places:
    """Turns the folders of this checkout into their placeholders."""

    def __init__(self, workspace: str, cache: str) -> None:
        self._roots = ((cache, "{cache}"), (workspace, "{workspace}"), ("{copy}", "{workspace}"))

    def portable(self, path: str) -> str:
        for root, place in self._roots:
            if beneath(path, root):
                return printable(place if place == "{cache}" else place + path[len(root) :])
        return printable(path)

    def program(self, path: str) -> str:
        path = self.portable(path)
        return SELF_MADE if path.startswith(("{scratch}", "{cache}")) else path

    def program_pattern(self, path: str) -> str:
        program = self.program(path)
        return program if program == SELF_MADE else glob.escape(program)


def summarise(paths: Iterable[str]) -> list[str]:
    """One entry for each place: a lone path as it is, several as the folder that they share."""
    places: dict[tuple[str, ...], set[str]] = {}
    for path in paths:
        parts = path.removesuffix("/**").split("/")
        places.setdefault(tuple(parts[: 3 if path.startswith("/") else 2]), set()).add(path)
    return sorted(
        next(iter(found)) if len(found) == 1 else os.path.commonpath(list(found)).removesuffix("/**") + "/**"
        for found in places.values()
    )


def together(receipts: Sequence[Receipt]) -> dict[str, Any]:
    """The receipts of one call's commands, as if one command had done it all and ended as the last did."""
    keys = "trace", "denied_syscalls", "denied_paths", "destinations", "programs", "cpu_ms", "wall_ms"
    sums = {key: functools.reduce(added, (receipt[key] for receipt in receipts)) for key in keys}
    return {**receipts[-1], **sums, "max_rss_kb": max(receipt["max_rss_kb"] or 0 for receipt in receipts)}


def counts(receipts: Iterable[Receipt]) -> dict[str, int]:
    """Each syscall's count in the first run that saw it. Later runs trace only what is still unseen."""
    found: dict[str, int] = {}
    for receipt in receipts:
        found = receipt["trace"]["syscalls"] | found
    return dict(sorted(found.items()))


def makers(receipts: Iterable[Receipt], name: str) -> list[str]:
    """The processes that made a syscall, whether or not it was denied."""
    found: set[str] = set()
    for trace in (receipt["trace"] for receipt in receipts):
        found.update(process for process, made in trace["processes"].items() if name in made)
        found.update(denied["process"] for denied in trace["denied"] if denied["syscall"] == name)
    return sorted(found)


def started_children(receipt: Receipt) -> bool:
    # A fork is never notified. It shows in the child's calls, or in the parent's wait.
    trace = receipt["trace"]
    return trace["children"] or not {"wait4", "waitid"}.isdisjoint(trace["syscalls"])
