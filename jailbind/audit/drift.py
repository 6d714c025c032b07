"""What a traced call did beyond its baseline. No I/O."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from jailbind.audit import usage
from jailbind.audit.baseline import Baseline
from jailbind.audit.usage import Places, Receipt
from jailbind.jail import syscalls


class Drift(NamedTuple):
    # "syscall", "denied syscall", "program", or "unknown" where the record is not whole.
    kind: str
    name: str
    processes: list[str]
    calls: int | None = None


def _is_known(row: Mapping[str, Any], patterns: Sequence[str], places: Places) -> bool:
    path = places.program(row["path"])
    if any(fnmatchcase(path, pattern) for pattern in patterns):
        return True
    # Another machine keeps the same program in another folder of PATH. The workspace's own folders do not count.
    name = glob.escape(os.path.basename(path))
    installed = (os.path.basename(pattern) for pattern in patterns if pattern.startswith("/"))
    return row["on_path"] and path.startswith("/") and name in installed


def _new_programs(receipt: Receipt, patterns: Sequence[str], places: Places) -> Iterator[Drift]:
    new: dict[str, set[str]] = {}
    for row in receipt["trace"]["programs"]:
        if not _is_known(row, patterns, places):
            new.setdefault(places.portable(row["path"]), set()).update(filter(None, [row["process"]]))
    yield from (Drift("program", path, sorted(new[path])) for path in sorted(new))
    if "programs" in receipt["trace"]["incomplete"]:
        yield Drift("unknown", "not every program could be observed", [])


def find(receipt: Receipt, baseline: Baseline, places: Places) -> Iterator[Drift]:
    known, record, trace = baseline.profile.syscalls, baseline.record, receipt["trace"]
    for name, count in trace["syscalls"].items():
        if name not in known:
            yield Drift("syscall", name, usage.makers([receipt], name), count)
    if trace["children"] and not known & syscalls.FORKS:
        yield Drift("syscall", "fork", sorted(trace["processes"]))
    # Under the learned profile itself, this is how every new syscall shows.
    for name, count in sorted(receipt["denied_syscalls"].items()):
        if name not in (record.denied if record else known):
            yield Drift("denied syscall", name, usage.makers([receipt], name), count)
    if record:
        yield from _new_programs(receipt, record.programs, places)
