"""The agent's side of the wardens: starting their keeper, and lending them out one call at a time."""

import _signal  # type: ignore[import-not-found]
import os
import select
import sys
import time
from _thread import allocate_lock

from jailbind.errors import JailUnavailable
from jailbind.protocol import ForkWarden, GuardFolder, Host, Link, Plan

_MOST_IDLE = 16
_BUILD_SECONDS = 0.0003
_PLANS_PER_WARDEN = 8


class WardenLink:
    def __init__(self, link: Link, host: Host) -> None:
        self.link = link
        self.host = host
        self._plans: dict[object, tuple[int, Plan]] = {}
        self._poller = select.poll()
        self._poller.register(link.fd, select.POLLIN)

    def is_alive(self) -> bool:
        # An idle warden says nothing, so anything to read is the end of its link.
        return not self._poller.poll(0)

    def number_for(self, key: object, plan: Plan) -> tuple[int, Plan | None]:
        """The number under which the warden keeps this plan, and the plan itself if it has to be sent."""
        held = self._plans.pop(key, None)
        if held is None and len(self._plans) == _PLANS_PER_WARDEN:
            held = self._plans.pop(next(iter(self._plans)))
        number = held[0] if held else len(self._plans)
        self._plans[key] = number, plan
        return number, None if held and (held[1] is plan or held[1] == plan) else plan


def _library_folders() -> list[str]:
    """Where the keeper finds jailbind, psutil and h11. The agent's sys.path may hold the workspace."""
    from importlib.machinery import PathFinder

    search = [folder for folder in sys.path if folder.endswith("-packages")] or sys.path[1:]
    specs = (PathFinder.find_spec(name, search) for name in ("psutil", "h11"))
    packages = [spec.origin for spec in specs if spec and spec.origin]
    packages.append(os.path.dirname(os.path.abspath(__file__)))
    return list(dict.fromkeys(os.path.dirname(os.path.dirname(package)) for package in packages))


class _Keeper:
    def __init__(self) -> None:
        self.link, far = Link.pair()
        self._host: Host | None = None
        entry = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "warden", "__main__.py")
        temp = os.path.realpath(os.environ.get("TMPDIR") or "/tmp")
        try:
            # posix_spawn does not copy the agent, however large. The keeper gets none of its environment.
            self.pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-I", "-S", "-Xutf8", entry, str(os.getpid()), temp, *_library_folders()],
                # One arena: making another reads files, which a filter thread must not do with the GIL held.
                {"MALLOC_ARENA_MAX": "1", **_library_path()},
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, far, 3),
                    (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDWR, 0),
                    (os.POSIX_SPAWN_DUP2, 0, 1),
                ],
                setsid=True,
                setsigmask=(),
                setsigdef=_signal.valid_signals(),
            )
        except OSError as error:
            self.link.close()
            raise JailUnavailable(f"the warden could not start: {error.strerror}") from error
        finally:
            os.close(far)
        self.first = self.fork()

    def fork(self) -> Link:
        link, far = Link.pair()
        try:
            self.link.tell(ForkWarden(), [far])
        finally:
            os.close(far)
        return link

    def host(self) -> Host:
        self._host = self._host or self.link.receive()
        if not self._host or self._host.problem:
            raise JailUnavailable((self._host and self._host.problem) or "the warden died as it started")
        return self._host

    def has_exited(self) -> bool:
        """Once it has reported, a keeper says nothing more."""
        poller = select.poll()
        poller.register(self.link.fd, select.POLLIN)
        return self._host is not None and bool(poller.poll(0))

    def close(self) -> None:
        self.link.finish()
        try:
            os.waitpid(self.pid, 0)
        except ChildProcessError:
            pass  # The agent ignores SIGCHLD, or reaps all children itself.
        self.link.close()


def _library_path() -> dict[str, str]:
    # Some builds of Python, such as CI's, find libpython only through this.
    own = os.path.join(sys.base_prefix, "lib")
    return {"LD_LIBRARY_PATH": own} if own in os.environ.get("LD_LIBRARY_PATH", "").split(":") else {}


class Pool:
    def __init__(self) -> None:
        self._lock = allocate_lock()
        self._keeper: _Keeper | None = None
        self._unused: Link | None = None
        self._idle: list[WardenLink] = []
        self._rested = 0.0

    def start(self) -> None:
        """Start the keeper without waiting for it. Whatever goes wrong is found again by `acquire`."""
        with self._lock:
            try:
                self._running()
            except (JailUnavailable, OSError):
                pass

    def _running(self) -> _Keeper:
        if self._keeper and self._keeper.has_exited():
            self._stop()
        if not self._keeper:
            self._keeper = _Keeper()
            self._unused = self._keeper.first
        return self._keeper

    def _ready(self) -> tuple[_Keeper, Host]:
        keeper = self._running()
        try:
            return keeper, keeper.host()
        except JailUnavailable:
            self._stop()
            raise

    def host(self) -> Host:
        """What this host can enforce. It is the same object for as long as the keeper lives."""
        with self._lock:
            return self._ready()[1]

    def acquire(self, tool: object = None) -> WardenLink:
        with self._lock:
            # A warden that has just replied is still building its next sandbox, so calls in a row take turns at two.
            while len(self._idle) > (busy := time.monotonic() < self._rested):
                warden = self._idle.pop(-1 - busy)
                if warden.is_alive():
                    return warden
                warden.link.close()
            keeper, host = self._ready()
            link, self._unused = self._unused or keeper.fork(), None
        return WardenLink(link, host)

    def release(self, warden: WardenLink, reusable: bool = True) -> None:
        if reusable and self._keeper and len(self._idle) < _MOST_IDLE:
            self._rested = time.monotonic() + _BUILD_SECONDS
            self._idle.append(warden)
        else:
            warden.link.finish()
            warden.link.close()

    def guard_folder(self, path: str) -> None:
        """Have the keeper empty this folder, should the agent die while it holds a copy."""
        with self._lock:
            if self._keeper:
                self._keeper.link.tell(GuardFolder(path))

    def _stop(self) -> None:
        keeper, self._keeper = self._keeper, None
        while self._idle:
            self.release(self._idle.pop(), reusable=False)
        if self._unused:
            self._unused.close()
            self._unused = None
        if keeper:
            keeper.close()

    def close(self) -> None:
        """End every warden and its call, and wait until they have cleaned up."""
        with self._lock:
            self._stop()
