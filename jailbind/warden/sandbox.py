"""What one call runs in: a ruleset, scratch, pipes and a waiting process. It is built between calls."""

from __future__ import annotations

import _thread
import functools
import os
import resource
import select
import stat
import time
from typing import TYPE_CHECKING

from jailbind.fs import folders
from jailbind.kernel import calls, landlock, libc, memfd, procfs, ptrace, rights
from jailbind.kernel.libc import RESOLVE_NO_SYMLINKS, open_resolved
from jailbind.kernel.spawn import Child, strings
from jailbind.warden import reaping
from jailbind.warden.broker import blanks
from jailbind.warden.launch import FilterThread, ForkedChild, Rlimit, set_limits
from jailbind.warden.output import Capture

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping

    from jailbind.kernel.seccomp import Notice
    from jailbind.protocol import Plan, Rule, Word

_MOST_KEPT_OPEN = 256
_THREADS_PER_PROCESS = 16


def _open_rule(rule: Rule, offered: int) -> tuple[int, int]:
    path, wanted, inode = rule
    # The path was resolved when it was checked. A link that has appeared since would move the grant.
    fd = open_resolved(path, os.O_PATH, RESOLVE_NO_SYMLINKS)
    status = os.fstat(fd)
    if inode and status.st_ino != inode:
        os.close(fd)
        raise OSError(0, "a path was replaced after it was checked")
    return fd, wanted & offered & (-1 if stat.S_ISDIR(status.st_mode) else rights.ON_FILES)


def _open_rules(rules: Iterable[Rule], offered: int) -> Iterator[tuple[int, int]]:
    for rule in rules:
        try:
            yield _open_rule(rule, offered)
        except OSError:
            continue  # What has gone is not granted.


def most_threads(limits: Mapping[str, int]) -> int:
    return max(limits["processes"] * _THREADS_PER_PROCESS, 1024)


@functools.lru_cache(1)
def _tasks_at(second: int) -> int:
    return procfs.task_count()


def _capped(kind: int, soft: int, hard: int) -> Rlimit:
    ceiling = resource.getrlimit(kind)[1]
    if ceiling != resource.RLIM_INFINITY:
        soft, hard = min(soft, ceiling), min(hard, ceiling)
    return kind, (soft, hard)


def _pour(sink: int, content: bytes) -> None:
    try:
        with open(sink, "wb") as pipe:
            pipe.write(content)
    except BrokenPipeError:
        pass  # The call has ended.


class Blueprint:
    """A plan, with what its sandboxes share."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.writable = [path for path, granted, _ in plan.rules if granted & rights.TRUNCATE]
        few = len(plan.rules) <= _MOST_KEPT_OPEN
        self._opened = list(_open_rules(plan.rules, plan.landlock[0])) if few else None
        self.spare: Sandbox | None = None
        limits = plan.limits
        size = limits["file_size_mb"] << 20
        self.rlimits = [
            _capped(resource.RLIMIT_FSIZE, size, size),
            _capped(resource.RLIMIT_NOFILE, limits["open_files"], limits["open_files"]),
        ]
        # A service may live all day. The second's grace lets SIGXCPU arrive before SIGKILL.
        if plan.timeout:
            self.rlimits.append(_capped(resource.RLIMIT_CPU, limits["cpu_seconds"], limits["cpu_seconds"] + 1))

    def fill(self, ruleset: int) -> None:
        for fd, granted in self._opened or ():
            landlock.allow(ruleset, fd, granted)
        if self._opened is None:
            for fd, granted in _open_rules(self.plan.rules, self.plan.landlock[0]):
                try:
                    landlock.allow(ruleset, fd, granted)
                finally:
                    os.close(fd)

    def close(self) -> None:
        for fd, _ in self._opened or ():
            os.close(fd)


class Sandbox:
    def __init__(self, blueprint: Blueprint, thread: FilterThread | None, scratch: bytes) -> None:
        self.plan = plan = blueprint.plan
        self.rlimits = blueprint.rlimits
        self.writable = list(blueprint.writable)
        self.granted: list[Rule] = []
        self.listener = thread.listener if thread else -1
        self.scratch = scratch if plan.scratch else b""
        self.private = [path for path in (self.scratch, plan.copy) if path]
        self._places = {"scratch": self.scratch}
        self.name_places({})
        # 0 until there is a process.
        self.pid = 0
        self._child: Child | ForkedChild | None = None
        self.streams: tuple[Capture, ...] = ()
        self.poller = select.poll()
        # The call's own descriptors, by name. The sandbox closes them.
        self.passed: dict[str, int] = {}
        self._fds: list[int] = []
        try:
            self._build(blueprint, thread)
        except OSError:
            self.discard()
            raise

    def _build(self, blueprint: Blueprint, thread: FilterThread | None) -> None:
        plan = self.plan
        self.ruleset = self._own(landlock.create_ruleset(*plan.landlock))
        blueprint.fill(self.ruleset)
        if self.scratch:
            os.mkdir(self.scratch, 0o700)
            self.grant((self.scratch, rights.WRITE, 0))
        self.blanks = blanks.grant(self.ruleset, self.scratch) if self.scratch and plan.every_open else []
        keep = plan.limits["output_kb"] << 10
        self.streams = Capture(keep), Capture(keep)
        self._stdio = self._own(os.open(os.devnull, os.O_RDONLY)), self.streams[0].sink, self.streams[1].sink
        if thread:
            self._child = Child(self._stdio, self.ruleset, plan.cwd, plan.program)
            thread.start(self._child)
            self._adopt(self._child.pid)

    def take_over(self, passed: dict[str, int]) -> None:
        self.passed.update(passed)
        self._fds += passed.values()

    def _own(self, fd: int) -> int:
        self._fds.append(fd)
        return fd

    def _adopt(self, pid: int) -> None:
        self.pid = pid
        self.exited = self._own(calls.pidfd_open(pid))
        self.poller.register(self.exited, select.POLLIN)

    def _limits(self) -> list[Rlimit]:
        # The last counts all of the user's threads, so it is only a backstop for the keeper's samples. It is set
        # when the call comes, since the user may have started many while this sandbox waited.
        tasks = _tasks_at(int(time.monotonic())) + most_threads(self.plan.limits)
        return [*self.rlimits, _capped(resource.RLIMIT_NPROC, tasks, tasks)]

    def open_input(self, content: bytes, later: bool) -> None:
        """Make stdin a file with this content; or a pipe, for `give_input` to fill later."""
        if later:
            self.passed["stdin"], self._feed = map(self._own, os.pipe())
        elif content:
            self.passed["stdin"] = self._own(memfd.sealed(content))

    def give_input(self, content: bytes) -> None:
        self._fds.remove(self._feed)
        if len(content) <= select.PIPE_BUF:
            _pour(self._feed, content)
        else:
            _thread.start_new_thread(_pour, (self._feed, content))

    def install_streams(self, exec_notice: Notice) -> None:
        """A waiting process was made before the call's own stdin and stdout were known."""
        for number, name in enumerate(("stdin", "stdout")):
            if name in self.passed:
                exec_notice.install(self.passed[name], number)

    def release(self, argv: list[bytes]) -> None:
        """Let the waiting process confine itself. Its filter then holds it at the exec."""
        assert isinstance(self._child, Child)
        set_limits(self.pid, self._limits())
        self._child.release(argv, self._envp)

    def fork(self, argv: list[bytes]) -> None:
        """Without a waiting process. A filter with no listener lets the tool run at once."""
        nothing, stdout, stderr = self._stdio
        stdio = self.passed.get("stdin", nothing), self.passed.get("stdout", stdout), stderr
        self._child = child = ForkedChild(self.plan, stdio, self.ruleset, self._limits())
        try:
            child.start(argv, self.env)
        finally:
            self.listener = child.listener
            if child.pid:
                self._adopt(child.pid)

    def seize(self) -> None:
        # Until its exec the child is as undumpable as we are: a waiting one shares our memory.
        libc.set_dumpable(True)
        try:
            ptrace.seize(self.pid)
        finally:
            libc.set_dumpable(False)

    def setup_error(self) -> int:
        return self._child.error() if self._child else 0

    def has_died(self) -> bool:
        return bool(self.poller.poll(0))

    def name_places(self, places: Mapping[str, bytes]) -> None:
        self._places.update(places)
        self.env = self.fill_in(self.plan.env)
        self._envp = strings(self.env)

    def fill_in(self, words: Iterable[Word]) -> list[bytes]:
        return [
            word
            if isinstance(word, bytes)
            else b"".join([self._places.get(part, b"") if isinstance(part, str) else part for part in word])
            for word in words
        ]

    def grant(self, rule: Rule) -> None:
        fd, granted = _open_rule(rule, self.plan.landlock[0])
        try:
            landlock.allow(self.ruleset, fd, granted)
        finally:
            os.close(fd)
        self.granted.append(rule)
        if rule[1] & rights.TRUNCATE:
            self.writable.append(rule[0])

    def clear_scratch(self) -> int:
        return folders.remove(self.scratch) if self.scratch else 0

    def discard(self) -> None:
        """Take down a sandbox that was never used."""
        if self.pid:
            reaping.kill(self.pid)
            reaping.Reaper().reap([self.pid])
        self.clear_scratch()
        self.close()

    def close(self) -> None:
        for fd in self._fds:
            os.close(fd)
        for stream in self.streams:
            stream.close()
        if self._child:
            self._child.close()
