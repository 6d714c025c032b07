"""Limits on a whole process tree, which no rlimit can express. The keeper samples them."""

from __future__ import annotations

import itertools
import os
import time

import psutil

from jailbind.fs import folders
from jailbind.kernel import procfs
from jailbind.protocol import Watch
from jailbind.warden.broker import leftovers
from jailbind.warden.sandbox import most_threads

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25
# Sampling may take this share of one CPU, as long as the pause stays within the bounds above.
_DUTY = 0.015
# A large scratch folder is walked over several samples, so that it cannot hold up the other limits.
_ENTRIES_PER_SAMPLE = 400


def _memory(pids: list[int], shared_once: bool) -> int:
    total = 0
    for pid in pids:
        try:
            process = psutil.Process(pid)
            try:
                total += process.memory_full_info().pss if shared_once else process.memory_info().rss
            except psutil.AccessDenied:
                total += process.memory_info().rss
        except psutil.Error:
            continue
    return total


def _unlinked_bytes(pids: list[int], roots: list[bytes]) -> int:
    """Files that are open but have no name, which a walk would miss."""
    found = {}
    ours = (*map(os.fsdecode, roots), "/memfd:", "/tmp/")
    for pid in pids:
        for link, target in procfs.descriptors(pid).items():
            if target.endswith(" (deleted)") and target.startswith(ours):
                try:
                    status = os.stat(link)
                except OSError:
                    continue
                found[status.st_ino] = folders.disk_bytes(status)
    return sum(found.values())


class Sampler:
    def __init__(self, warden: int, watch: Watch) -> None:
        self.call, self._limits, self._roots, self._room, self._spares, is_service = watch
        self._shortest_pause = _LONGEST_PAUSE if is_service else _SHORTEST_PAUSE
        self._warden = warden
        self._walk = leftovers.sizes(self._roots)
        self._used = 0
        self._due = 0.0

    def pause_ms(self) -> float:
        return max(self._due - time.monotonic(), 0) * 1000

    def exceeded(self) -> str | None:
        """The limit that the call has passed, if a sample is due and finds one."""
        if self.pause_ms():
            return None
        began = time.process_time()
        limit = self._sample([pid for pid in procfs.descendants(self._warden) if pid not in self._spares])
        pause = (time.process_time() - began) / _DUTY
        self._due = time.monotonic() + min(max(pause, self._shortest_pause), _LONGEST_PAUSE)
        return limit

    def _sample(self, pids: list[int]) -> str | None:
        # Threads too, because RLIMIT_NPROC does not bind root.
        if len(pids) > self._limits["processes"] or sum(map(procfs.threads, pids)) > most_threads(self._limits):
            return "processes"
        # Resident sizes are cheap, but count a shared page for each process; the slow, fair figure decides.
        allowed = self._limits["memory_mb"] << 20
        if _memory(pids, shared_once=False) > allowed and _memory(pids, shared_once=True) > allowed:
            return "memory"
        batch = list(itertools.islice(self._walk, _ENTRIES_PER_SAMPLE))
        self._used += sum(batch)
        used = self._used
        if len(batch) < _ENTRIES_PER_SAMPLE:
            used += _unlinked_bytes(pids, self._roots)
            self._walk, self._used = leftovers.sizes(self._roots), 0
        return "scratch" if used > self._room else None
