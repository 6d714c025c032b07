"""Starting a tool in its cell: from a thread where the filter has a listener, else from a forked child."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import os
from _queue import SimpleQueue

from jailbind.kernel import landlock, seccomp
from jailbind.kernel.spawn import strings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from jailbind.warden.cell import Cell


class Launch:
    """One start of one tool. `done` is released, and `error` set if need be, when the launcher has finished."""

    def __init__(self, cell: Cell, argv: list[bytes]) -> None:
        self.cell = cell
        self.argv = strings(argv)
        self.tid = 0
        self.error: str | None = None
        self.done = _thread.allocate_lock()
        self.done.acquire()


class FilterThread:
    """Loads a filter once, and starts a launcher thread under it for each call.

    These threads run Python under the filter. Whatever they call while they hold the GIL must be in the
    filter's floor: the warden needs the GIL to answer a notification.
    """

    def __init__(self, bpf: bytes, alarm: int) -> None:
        self.tids: set[int] = set()
        self._alarm = alarm
        self._wanted: SimpleQueue[None] = SimpleQueue()
        self._launches: SimpleQueue[Launch] = SimpleQueue()
        self._ready = False
        loaded: SimpleQueue[int | OSError] = SimpleQueue()
        _thread.start_new_thread(self._supply, (bpf, loaded))
        if isinstance(listener := loaded.get(), OSError):
            raise listener
        self.listener = listener
        seccomp.wake_in_step(listener)

    def prepare(self) -> None:
        if not self._ready:
            self._ready = True
            self._wanted.put(None)

    def start(self, launch: Launch) -> None:
        self.prepare()
        self._ready = False
        self._launches.put(launch)

    def _supply(self, bpf: bytes, loaded: SimpleQueue[int | OSError]) -> None:
        self.tids.add(_thread.get_native_id())
        try:
            loaded.put(seccomp.load_with_listener(bpf))
        except OSError as error:
            loaded.put(error)
            return
        while True:
            self._wanted.get()
            try:
                _thread.start_new_thread(self._launch, ())
            except RuntimeError as error:
                self._finish(self._launches.get(), str(error))

    def _launch(self) -> None:
        tid = _thread.get_native_id()
        self.tids.add(tid)
        launch = self._launches.get()
        launch.tid = tid
        error = None
        try:
            landlock.enforce(launch.cell.ruleset)
            launch.cell.spawn.start(launch.cell.plan["program"], launch.argv)
        except OSError as failure:
            error = failure.strerror
        self._finish(launch, error)
        self.tids.discard(tid)

    def _finish(self, launch: Launch, error: str | None) -> None:
        if error:
            launch.error = error
            os.eventfd_write(self._alarm, 1)
        launch.done.release()


def fork_into(cell: Cell, argv: list[bytes]) -> int:
    """Start the tool under a filter with no listener. Raises OSError if it never ran."""
    # Close-on-exec, so that a tool cannot pass off its own failure as ours.
    report, failure = os.pipe()
    plan = cell.plan
    env = dict(word.split(b"=", 1) for word in cell.env)
    if (pid := os.fork()) == 0:
        try:
            os.setsid()
            for target, fd in enumerate(cell.stdio):
                os.dup2(fd, target)
            os.chdir(plan["cwd"])
            for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
                _signal.signal(number, _signal.SIG_DFL)
            _signal.pthread_sigmask(_signal.SIG_SETMASK, ())
            cell.limit(0)
            landlock.enforce(cell.ruleset)
            # Last, or every tool would need the calls above granted.
            seccomp.load(plan["filter"]["bpf"])
            os.execve(plan["program"], argv, env)
        except BaseException as error:
            os.write(failure, str(getattr(error, "strerror", error)).encode())
        finally:
            os._exit(125)
    os.close(failure)
    with open(report, "rb") as pipe:
        if problem := pipe.read():
            raise OSError(0, problem.decode())
    return pid
