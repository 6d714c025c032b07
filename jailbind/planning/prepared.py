"""Building a jail for one call, and running the call in it."""

import os
from typing import TYPE_CHECKING

from jailbind.errors import JailUnavailable
from jailbind.jail.handle import Cancel as Cancel
from jailbind.jail.handle import Handle
from jailbind.jail.handle import OnOutput as OnOutput
from jailbind.jail.pool import Pool
from jailbind.jail.spec import PATHSPECS, Confinement, JailSpec, Observation, PathGrant
from jailbind.kernel import rights
from jailbind.planning.layout import Layout, tool_folder, word_of
from jailbind.protocol import SCRATCH, Job
from jailbind.workspace.workspace import Workspace

if TYPE_CHECKING:
    from jailbind.protocol import Rule
    from jailbind.workspace.views.copy import Copy

_ACCESS = {
    "read": rights.READ_FILE,
    "list": rights.READ_DIR,
    "write": rights.READ_FILE | rights.WRITE_FILE | rights.TRUNCATE,
}
_MOST_LAYOUTS = 64


class PreparedCall:
    """A jail that is ready, with a warden set aside for it. Nothing has run yet. Close it in any case."""

    def __init__(self, spec: JailSpec, layout: Layout, pool: Pool, warden: Handle) -> None:
        self.spec = spec
        self.layout = layout
        self.plan = layout.plan
        self.cwd = layout.cwd
        self.argv = spec.argv
        self.copy: Copy | None = None
        self._pool = pool
        self._warden = warden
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
        self._pool.guard_folder(copy.slot)
        copy.fill(layout.restrictions.folders, layout.restrictions.hidden)
        self.cwd = copy.moved(layout.cwd)
        self.plan = self.plan._replace(
            rules=[*self.plan.rules, (os.fsencode(copy.root), rights.WRITE, 0)],
            cwd=os.fsencode(self.cwd),
            env=layout.environment(copy.root),
            program=os.fsencode(copy.program(layout.program)),
            copy=os.fsencode(copy.root),
        )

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
        job = Job([*map(word_of, self.argv)], rules, spec.stdin, live, spec.collect, self.copy.size if self.copy else 0)
        warden.send_ahead(self.plan, job, spec.stdin_fd)

    def run(self, on_output: OnOutput | None = None, cancel: Cancel | None = None) -> Observation:
        """Run the tool. After an exception, such as KeyboardInterrupt, call `abort`."""
        warden = self._warden
        if cancel and cancel.cancelled:
            return self.abort()
        if not self._warden.sent:
            try:
                self.send_ahead(live=on_output is not None)
            except OSError as error:
                return Observation("setup_failed", detail=error.strerror)
        warden.go()
        return self._settle(warden.wait(on_output, cancel))

    def _settle(self, seen: Observation) -> Observation:
        self._exited = seen.outcome == "exited"
        for path in self._placeholders:
            is_empty = os.path.isfile(path) and not os.path.getsize(path)
            if is_empty and (seen.exit_code != 0 or not os.path.getmtime(path)):
                os.unlink(path)
        return seen

    def abort(self) -> Observation:
        """End the call, and wait until its processes are gone."""
        return self._settle(self._warden.abort())

    def __enter__(self) -> "PreparedCall":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._warden.close()
        if self.copy:
            # A tool that was cut short may have left half an object file, with a time that says it is fresh.
            self.copy.close(keep=self._exited or not self._warden.sent)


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
            warden = Handle(self._pool, spec.confinement)
            try:
                prepared = PreparedCall(spec, self._layout(spec.confinement, warden), self._pool, warden)
            except BaseException:
                warden.close()
                raise
            try:
                prepared.set_up()
            except BaseException:
                prepared.close()
                raise
        except OSError as error:
            raise JailUnavailable(f"the jail could not be built: {error.strerror}") from error
        return prepared

    def _layout(self, confinement: Confinement, warden: Handle) -> Layout:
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
