"""Keeps a tool's signals from failing the syscalls that wait for the warden.

Before Linux 7.4, a signal that comes before the warden has received a notified call fails it with EINTR, even a
chmod, which no program expects. So the warden traces the tool. When a signal has cut such a call short, the thread
makes the call again with its signals blocked, and gets the signal as the call returns. If the call then turns out
to block, as the open of a FIFO may, the signal interrupts it after all.

None of this enforces anything: an untraced process is as confined as a traced one.
"""

import _signal  # type: ignore[import-not-found]
import os

from jailbind.kernel import ptrace, seccomp
from jailbind.protocol import Filter

_EVERY_SIGNAL = (1 << 64) - 1
_FAULTS = (_signal.SIGSEGV, _signal.SIGBUS, _signal.SIGILL, _signal.SIGSYS, _signal.SIGTRAP, _signal.SIGFPE)
# These swap the signal mask themselves, and their callers expect EINTR.
_WAITS_FOR_SIGNALS = ("rt_sigsuspend", "ppoll", "pselect6", "epoll_pwait", "epoll_pwait2", "io_pgetevents")
_TRANSFERS = ("read", "readv", "recvfrom", "recvmsg", "write", "writev", "sendto", "sendmsg", "accept", "accept4")


def _can_begin_again(name: str, args: tuple[int, ...]) -> bool:
    """Not an event loop's timed wait: that would make its timers late, and every such loop expects EINTR."""
    return name in _TRANSFERS or (name in ("epoll_wait", "epoll_pwait") and bool(args[3] & 1 << 31))


class _Delay:
    """A thread's signals, put off until its call returns."""

    def __init__(self, mask: int, is_exec: bool) -> None:
        self.mask = mask
        self.is_exec = is_exec
        self.entered = False
        # None until the warden has received the call; then, how many ticks have passed.
        self.ticks: int | None = None


class Signals:
    def __init__(self, seccomp_filter: Filter) -> None:
        self._filter = seccomp_filter
        self.delays: dict[int, _Delay] = {}
        # Threads whose call really blocked, so that their next signal is delivered as it is.
        self._blocked: set[int] = set()

    def received(self, tid: int) -> None:
        self._blocked.discard(tid)
        if delay := self.delays.get(tid):
            delay.ticks = 0

    def tick(self) -> None:
        """Interrupt the calls that were answered a whole tick ago, and have not returned."""
        for tid, delay in self.delays.items():
            if delay.ticks is not None and not delay.is_exec:
                delay.ticks += 1
                if delay.ticks == 2:
                    self._blocked.add(tid)
                    try:
                        ptrace.interrupt(tid)
                    except ProcessLookupError:
                        pass

    def forget(self, tid: int) -> None:
        self.delays.pop(tid, None)
        self._blocked.discard(tid)

    def resume(self, tid: int, status: int, launched: bool) -> None:
        """Let a stopped thread go on."""
        event, signal = divmod(status, 256)
        try:
            if status == ptrace.SYSCALL_STOP:
                self._at_syscall(tid)
                return
            self._end_delay(tid)
            if event == ptrace.EVENT_STOP and signal != _signal.SIGTRAP:
                ptrace.leave_stopped(tid)
            elif event or not (launched or signal in _FAULTS):
                # A signal that was sent to the waiting process, before there was a tool, is not the tool's.
                ptrace.resume(tid)
            else:
                self._at_signal(tid, signal)
        except ProcessLookupError:
            pass  # It has been killed.

    def _at_signal(self, tid: int, signal: int) -> None:
        call = None if tid in self._blocked or signal == _signal.SIGSTOP else ptrace.interrupted_call(tid)
        self._blocked.discard(tid)
        name = self._filter.names.get(call.number, "") if call else ""
        # Only a traced thread is woken by a signal that it ignores, and these calls would then fail.
        if call and not call.restarts and _can_begin_again(name, call.args):
            ptrace.restart_unless_handled(tid)
        may_wait_for_us = call and call.restarts and seccomp.notifies(self._filter.bpf, call.number, call.args)
        if not may_wait_for_us or name in _WAITS_FOR_SIGNALS:
            ptrace.resume(tid, signal)
            return
        self.delays[tid] = _Delay(ptrace.signal_mask(tid), name in ("execve", "execveat"))
        ptrace.set_signal_mask(tid, _EVERY_SIGNAL)
        # The kernel queues a blocked signal again, with all that it carried.
        ptrace.resume_to_syscall(tid, signal)

    def _at_syscall(self, tid: int) -> None:
        # A thread that execs takes the number of its process, and its own is gone.
        for old in [old for old, delay in self.delays.items() if delay.is_exec]:
            if not os.path.exists(f"/proc/{old}"):
                self.delays[tid] = self.delays.pop(old)
                break
        if (delay := self.delays.get(tid)) and not delay.entered:
            delay.entered = True
            ptrace.resume_to_syscall(tid)
        else:
            self._end_delay(tid)
            ptrace.resume(tid)

    def _end_delay(self, tid: int) -> None:
        if delay := self.delays.pop(tid, None):
            ptrace.set_signal_mask(tid, delay.mask)
