"""Building a jail for one call, and running the call in it."""

import os
import sys
from _thread import allocate_lock
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from jailbind.errors import JailUnavailable
from jailbind.jail.pool import Pool, WardenLink
from jailbind.jail.spec import PATHSPECS, Confinement, JailSpec, Observation, Output, PathGrant
from jailbind.kernel import rights
from jailbind.planning.layout import Layout, tool_folder
from jailbind.protocol import SCRATCH
from jailbind.workspace.workspace import Workspace

if TYPE_CHECKING:
    from jailbind.protocol import Rule
    from jailbind.workspace.views.copy import Copy

# Called with 1 for stdout or 2 for stderr, and the bytes as they come.
OnOutput = Callable[[int, bytes], object]

_ACCESS = {
    "read": rights.READ_FILE,
    "list": rights.READ_DIR,
    "write": rights.READ_FILE | rights.WRITE_FILE | rights.TRUNCATE,
}
_MOST_LAYOUTS = 64
_ENCODING = sys.getfilesystemencoding()


class Cancel:
    """Ends calls from another thread. One that has not begun yet ends as soon as it does."""

    def __init__(self) -> None:
        self.cancelled = False
        self._lock = allocate_lock()
        self._running: set[WardenLink] = set()

    def cancel(self) -> None:
        with self._lock:
            self.cancelled = True
            for warden in self._running:
                warden.link.finish()

    def attach(self, warden: WardenLink) -> None:
        with self._lock:
            self._running.add(warden)
            if self.cancelled:
                warden.link.finish()

    def detach(self, warden: WardenLink) -> bool:
        """Whether the warden can serve another call."""
        with self._lock:
            self._running.discard(warden)
            return not self.cancelled


def _observation(report: dict[str, Any]) -> Observation:
    if "stdout" in report:
        report["stdout"], report["stderr"] = Output(*report["stdout"]), Output(*report["stderr"])
    return Observation(**report)


class PreparedCall:
    """A jail that is ready, with a warden set aside for it. Nothing has run yet. Close it in any case."""

    def __init__(self, spec: JailSpec, layout: Layout, pool: Pool, warden: WardenLink) -> None:
        self.spec = spec
        self.layout = layout
        self.plan = layout.plan
        self.cwd = layout.cwd
        self.argv = spec.argv
        self.copy: Copy | None = None
        self._pool = pool
        self._warden = warden
        self._sent = False
        self._reusable = True
        self._exited = False
        self._placeholders: list[str] = []

    def set_up(self) -> None:
        layout = self.layout
        if layout.profile.workspace == "copy":
            self._make_copy()
        if "\0" in "".join(self.argv):
            root = self.copy.root if self.copy else layout.workspace.root
            words = (layout.pathspecs(word) if word in PATHSPECS else [word] for word in self.argv)
            self.argv = [layout.fill_in(word, root) for several in words for word in several]
        # Runtimes find their libraries from argv[0], so it must name what was found, not what was asked for.
        if layout.toolchains or "/" in self.argv[0]:
            self.argv = [self.copy.program(layout.program) if self.copy else layout.program, *self.argv[1:]]

    def _make_copy(self) -> None:
        from jailbind.workspace.views.copy import Copy

        layout, workspace = self.layout, self.layout.workspace
        self.copy = copy = Copy(tool_folder(workspace.root, layout.confinement.name), workspace.root, layout.profile)
        self._pool.guard_slot(copy.slot)
        copy.fill(layout.restrictions.folders, layout.restrictions.hidden)
        self.cwd = copy.moved(layout.cwd)
        self.plan = {
            **self.plan,
            "rules": [*self.plan["rules"], (os.fsencode(copy.root), rights.WRITE, 0)],
            "cwd": os.fsencode(self.cwd),
            "env": layout.environment(copy.root),
            "program": os.fsencode(copy.program(layout.program)),
            "copy": os.fsencode(copy.root),
            "copy_bytes": copy.size,
        }

    @property
    def shown_argv(self) -> list[str]:
        return [word.replace(SCRATCH, "{scratch}") for word in self.argv]

    @property
    def writable(self) -> list[str]:
        """Where the tool can change something that outlasts the call, its build cache aside."""
        paths = [] if self.copy else [grant.path for grant in self.spec.grants if grant.access == "write"]
        return [*self.layout.write, *paths]

    def _rule(self, grant: PathGrant) -> "Rule":
        if not grant.inode:
            # Landlock can grant only what exists.
            os.close(os.open(grant.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
            self._placeholders.append(grant.path)
            # Any write, truncation or touch then shows, however coarse the clock.
            os.utime(grant.path, ns=(0, 0), follow_symlinks=False)
        return os.fsencode(grant.path), _ACCESS[grant.access], grant.inode

    def send_ahead(self, live: bool) -> None:
        """Let the warden finish the jail while the receipt is written. It runs nothing before `run`."""
        spec, warden = self.spec, self._warden
        rules = [] if self.copy else [self._rule(grant) for grant in spec.grants]
        slot, plan = warden.slot_for(spec.confinement, self.plan)
        request = {
            "slot": slot,
            "plan": plan,
            "argv": [word.encode(_ENCODING, "surrogateescape") for word in self.argv],
            "rules": rules,
            "stdin": spec.stdin,
            "live": live,
            "collect": spec.collect,
        }
        self._sent, self._reusable = True, False
        self._send(request, spec.stdin_fd)

    def _send(self, message: object, fd: int | None = None) -> None:
        try:
            self._warden.link.send(message, fd)
        except OSError:
            pass  # The warden has gone, which the end of its link will show.

    def run(self, on_output: OnOutput | None = None, cancel: Cancel | None = None) -> Observation:
        """Run the tool. After an exception, such as KeyboardInterrupt, call `abort`."""
        warden = self._warden
        if cancel and cancel.cancelled:
            return self.abort()
        if not self._sent:
            try:
                self.send_ahead(live=on_output is not None)
            except OSError as error:
                return Observation("setup_failed", detail=error.strerror)
        self._send(True)
        if not cancel:
            return self._await(on_output)
        cancel.attach(warden)
        try:
            return self._await(on_output)
        finally:
            self._reusable &= cancel.detach(warden)

    def _await(self, on_output: OnOutput | None) -> Observation:
        while type(message := self._warden.link.receive()) is tuple:
            if on_output:
                on_output(*message)
        if message is None:
            return Observation("lost", detail="the warden died")
        self._reusable = not message.pop("last")
        seen = _observation(message)
        self._exited = seen.outcome == "exited"
        for path in self._placeholders:
            is_empty = os.path.isfile(path) and not os.path.getsize(path)
            if is_empty and (seen.exit_code != 0 or not os.path.getmtime(path)):
                os.unlink(path)
        return seen

    def abort(self) -> Observation:
        """End the call, and wait until its processes are gone."""
        if not self._sent:
            return Observation("cancelled")
        self._warden.link.finish()
        try:
            return self._await(None)
        except (EOFError, TypeError, ValueError):
            # The interrupt fell between reading part of a message and keeping it. The link's end is as good.
            while os.read(self._warden.link.fd, 1 << 16):
                pass
            return Observation("cancelled")
        finally:
            self._reusable = False

    def __enter__(self) -> "PreparedCall":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.release(self._warden, self._reusable)
        if self.copy:
            # A tool that was cut short may have left half an object file, with a time that says it is fresh.
            self.copy.close(keep=self._exited or not self._sent)


class Jail:
    """Keeps the wardens, and what it has worked out about each confinement, from one call to the next."""

    def __init__(self, workspace: Workspace, pool: Pool | None = None) -> None:
        self.workspace = workspace
        self._pool = pool or Pool()
        self._layouts: dict[Confinement, Layout] = {}
        self._pid = os.getpid()

    def leave_parent(self) -> None:
        """A forked child must not talk to its parent's wardens, nor end them."""
        if self._pid != os.getpid():
            self._pid, self._pool, self._layouts = os.getpid(), Pool(), {}
            self.workspace.reset()

    def prepare(self, spec: JailSpec) -> PreparedCall:
        """Raises JailUnavailable if the jail cannot be as the profile states."""
        try:
            warden = self._pool.acquire()
            try:
                prepared = PreparedCall(spec, self._layout(spec.confinement, warden), self._pool, warden)
            except BaseException:
                self._pool.release(warden)
                raise
            try:
                prepared.set_up()
            except BaseException:
                prepared.close()
                raise
        except OSError as error:
            raise JailUnavailable(f"the jail could not be built: {error.strerror}") from error
        return prepared

    def _layout(self, confinement: Confinement, warden: WardenLink) -> Layout:
        with self.workspace.lock:
            layout = self._layouts.get(confinement)
            if not (layout and layout.host is warden.host and layout.is_current()):
                if len(self._layouts) > _MOST_LAYOUTS:
                    self._layouts.clear()
                layout = self._layouts[confinement] = Layout(confinement, self.workspace, warden.host)
            return layout

    def close(self) -> None:
        self.leave_parent()
        self._pool.close()
        self._layouts = {}
        self.workspace.reset()
