"""The agent's side of the wardens: starting their keeper, and lending them out one call at a time."""

import os
import select
import time
from _thread import allocate_lock

from jailbind.errors import JailUnavailable
from jailbind.jail.helpers import start_helper
from jailbind.protocol import ForkWarden, Host, Job, Link, Plan

_MOST_IDLE = 16
_MOST_AHEAD = 3
_BUILD_SECONDS, _START_SECONDS = 0.0003, 0.001
_PLANS_PER_WARDEN = 24


class WardenLink:
    def __init__(self, link: Link, host: Host) -> None:
        self.link = link
        self.host = host
        # The tool whose program it has started ahead, with that launch's plan and job.
        self.ahead: tuple[object, Plan, Job] | None = None
        # Until then it is building its next sandbox, or starting a program ahead.
        self.rested = 0.0
        self._plans: dict[object, tuple[int, Plan]] = {}
        self._poller = select.poll()
        self._poller.register(link.fd, select.POLLIN)

    def is_alive(self) -> bool:
        # An idle warden says nothing, so anything to read is the end of its link, or of what it started ahead.
        return not self._poller.poll(0)

    def is_for(self, tool: object) -> bool:
        return self.ahead[0] == tool if self.ahead else tool in self._plans

    def dismiss(self) -> None:
        self.link.finish()
        self.link.close()

    def number_for(self, key: object, plan: Plan) -> tuple[int, Plan | None]:
        """The number under which the warden keeps this plan, and the plan itself if it has to be sent."""
        held = self._plans.pop(key, None)
        if held is None and len(self._plans) == _PLANS_PER_WARDEN:
            held = self._plans.pop(next(iter(self._plans)))
        number = held[0] if held else len(self._plans)
        self._plans[key] = number, plan
        return number, None if held and (held[1] is plan or held[1] == plan) else plan


class _Keeper:
    def __init__(self) -> None:
        self.link, far = Link.pair()
        self._host: Host | None = None
        temp = os.path.realpath(os.environ.get("TMPDIR") or "/tmp")
        try:
            self.pid = start_helper("warden", far, [str(os.getpid()), temp], ["psutil"])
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


def _choose(idle: list[WardenLink], tool: object) -> WardenLink | None:
    """The idle warden that is readiest for this tool, unless a new one would do better. `idle` is oldest first."""
    now = time.monotonic()
    started = [warden for warden in idle if warden.ahead and warden.is_for(tool)]
    if started and (started[0].rested <= now or len(started) >= _MOST_AHEAD):
        return started[0]
    # One that has just replied is still building its next sandbox, so calls in a row take turns at two.
    free = [warden for warden in reversed(idle) if not warden.ahead and warden.rested <= now]
    return next((warden for warden in free if warden.is_for(tool)), free[0] if free else None)


class Pool:
    def __init__(self) -> None:
        self._lock = allocate_lock()
        self._keeper: _Keeper | None = None
        self._unused: Link | None = None
        self._idle: list[WardenLink] = []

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
            while warden := _choose(self._idle, tool):
                self._idle.remove(warden)
                if warden.is_alive():
                    return warden
                warden.link.close()
            keeper, host = self._ready()
            link, self._unused = self._unused or keeper.fork(), None
        return WardenLink(link, host)

    def release(self, warden: WardenLink, reusable: bool = True) -> None:
        with self._lock:
            if reusable and self._keeper:
                warden.rested = time.monotonic() + (_START_SECONDS if warden.ahead else _BUILD_SECONDS)
                self._idle.append(warden)
                if len(self._idle) <= _MOST_IDLE:
                    return
                warden = self._idle.pop(0)
        warden.dismiss()

    def _stop(self) -> None:
        keeper, self._keeper = self._keeper, None
        while self._idle:
            self._idle.pop().dismiss()
        if self._unused:
            self._unused.close()
            self._unused = None
        if keeper:
            keeper.close()

    def close(self) -> None:
        """End every warden and its call, and wait until they have cleaned up."""
        with self._lock:
            self._stop()
