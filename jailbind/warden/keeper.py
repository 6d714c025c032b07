"""The keeper: forks the wardens, watches calls that last, and cleans up after a warden that is killed."""

from __future__ import annotations

import _thread
import fcntl
import os
import resource
import select
import sys
from typing import TYPE_CHECKING

from jailbind.fs import folders
from jailbind.kernel import calls, libc
from jailbind.protocol import Exceeded, ForkWarden, Handlers, Host, Link, Unwatch, Watch
from jailbind.warden import reaping
from jailbind.warden.broker import leftovers
from jailbind.warden.host import probe
from jailbind.warden.serve import Warden

if TYPE_CHECKING:
    from jailbind.warden.watch import Sampler

_AGENT_LINK = 3
# Short, because tools make Unix sockets deep in scratch, and a socket's path has at most 107 bytes.
_PREFIX, _LETTERS, _NAME_LENGTH = "jb-", "0123456789abcdefghijklmnopqrstuv", 5


class _Ward:
    """A warden, as its keeper sees it."""

    def __init__(self, pid: int, link: Link, agent_end: int, prefix: str) -> None:
        self.pid = pid
        self.link = link
        # Held so that the agent learns of the warden's death only once its tree is gone.
        self.agent_end = agent_end
        self.prefix = prefix
        self.sampler: Sampler | None = None
        self.handlers: Handlers = {Watch: self._watch, Unwatch: self._unwatch}
        # The link alone may not end: a child that waits for the warden's answer holds a copy of it.
        self.exited = calls.pidfd_open(pid)

    def _watch(self, watch: Watch) -> None:
        from jailbind.warden.watch import Sampler

        self.sampler = Sampler(self.pid, watch)

    def _unwatch(self, _: Unwatch) -> None:
        self.sampler = None

    def sample(self) -> None:
        if self.sampler and (limit := self.sampler.exceeded()):
            self.link.tell(Exceeded(self.sampler.call, limit))
            self.sampler = None

    def close(self) -> None:
        self.link.close()
        os.close(self.exited)
        os.close(self.agent_end)


def _try_lock(folder: str) -> int | None:
    try:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return None
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(fd)
        return None
    return fd


class Keeper:
    def __init__(self, agent: Link, agent_exit: int, host: Host) -> None:
        self.agent = agent
        self.agent_exit = agent_exit
        self.host = host
        self.folder = host.folder
        self.wards: dict[int, _Ward] = {}
        self.forked = 0

    def serve(self) -> None:
        handlers: Handlers = {ForkWarden: self._fork}
        open_for_work = True
        while open_for_work or self.wards:
            poller = select.poll()
            exits = {ward.exited: ward for ward in self.wards.values()}
            for fd in (*self.wards, *exits, *((self.agent.fd, self.agent_exit) if open_for_work else ())):
                poller.register(fd, select.POLLIN)
            pauses = [ward.sampler.pause_ms() for ward in self.wards.values() if ward.sampler]
            ready = {fd for fd, _ in poller.poll(min(pauses, default=None))}
            for ward in exits.values():
                if ward.exited in ready or (ward.link.fd in ready and not ward.link.handle_arrived(ward.handlers)):
                    self._bury(ward)
            if self.agent_exit in ready or (self.agent.fd in ready and not self.agent.handle_arrived(handlers)):
                open_for_work = False
                for ward in self.wards.values():
                    ward.link.finish()
            for ward in self.wards.values():
                ward.sample()

    def _fork(self, _: ForkWarden) -> None:
        agent_end = self.agent.fds.pop(0)
        self.forked += 1
        prefix = f"{self.forked}-"
        link, far = Link.pair()
        if (pid := os.fork()) == 0:
            try:
                for ward in self.wards.values():
                    ward.close()
                for fd in self.agent.fds:
                    os.close(fd)
                link.close()
                self.agent.close()
                Warden(Link(agent_end), Link(far), self.host, f"{self.folder}/{prefix}").serve()
            except BaseException:
                sys.excepthook(*sys.exc_info())
            finally:
                os._exit(0)
        os.close(far)
        self.wards[link.fd] = _Ward(pid, link, agent_end, prefix)

    def _bury(self, ward: _Ward) -> None:
        del self.wards[ward.link.fd]
        reaping.Reaper().end_children(wardens={other.pid for other in self.wards.values()})
        for name in os.listdir(self.folder):
            if name.startswith(ward.prefix):
                leftovers.remove(os.fsencode(f"{self.folder}/{name}"))
        ward.close()


def _claim_folder(temp: str) -> str:
    """Make this pool's folder, locked for as long as the keeper or one of its wardens lives."""
    while True:
        folder = f"{temp}/{_PREFIX}" + "".join(_LETTERS[byte % len(_LETTERS)] for byte in os.urandom(_NAME_LENGTH))
        try:
            os.mkdir(folder, 0o700)
            break
        except FileExistsError:
            continue
    _try_lock(folder)
    # Marked only once locked, so that another keeper's sweep cannot take it in between.
    os.chmod(folder, 0o1700)
    return folder


def _sweep(temp: str) -> None:
    """Remove the folders of pools whose processes were all killed at once."""
    for name in os.listdir(temp):
        is_ours = name.startswith(_PREFIX) and len(name) == len(_PREFIX) + _NAME_LENGTH
        if is_ours and (lock := _try_lock(f"{temp}/{name}")) is not None:
            status = os.fstat(lock)
            if status.st_uid == os.geteuid() and status.st_mode & 0o7777 == 0o1700:
                folders.remove(f"{temp}/{name}")
            os.close(lock)


def main(agent: int, temp: str) -> None:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    calls.close_from(_AGENT_LINK + 1)
    os.set_inheritable(_AGENT_LINK, False)
    os.chdir("/")
    link = Link(_AGENT_LINK)
    try:
        if os.uname().machine not in ("x86_64", "aarch64"):
            raise OSError("jailbind needs x86_64 or aarch64")
        # We leave when the agent does. Dying with it, to a signal meant for a whole job, would orphan tools.
        os.setsid()
        agent_exit = calls.pidfd_open(agent)
        libc.drop_privileges()
        libc.become_subreaper()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        _thread.stack_size(1 << 20)
        folder = _claim_folder(temp)
    except OSError as error:
        link.tell(Host(f"the warden could not start: {error}"))
        return
    keeper = Keeper(link, agent_exit, Host(folder=folder))
    try:
        keeper.host = probe(folder)
        link.send(keeper.host)
        keeper.serve()
    except (ConnectionError, FileNotFoundError):
        pass  # The agent has gone, or something has removed our folder. The next call starts a new keeper.
    finally:
        reaping.Reaper().end_children()
        folders.remove(folder)
    try:
        _sweep(temp)
    except OSError:
        pass
    os._exit(0)
