"""One call's jail, from ready to closed."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

from jailbind.jail import places
from jailbind.jail.facts import Site
from jailbind.jail.handle import Cancel, Handle, OnOutput
from jailbind.jail.plan import as_word, known_places
from jailbind.jail.pool import Pool
from jailbind.jail.spec import JailSpec, PathGrant
from jailbind.kernel import rights
from jailbind.planning.planner import Planned
from jailbind.planning.survey import tool_folder
from jailbind.protocol import Job, Observation, Rule

if TYPE_CHECKING:
    from jailbind.workspace.views.copy import Copy

__all__ = ["Cancel", "OnOutput", "PreparedCall"]

_ACCESS = {
    "read": rights.READ_FILE,
    "list": rights.READ_DIR,
    "write": rights.READ_FILE | rights.WRITE_FILE | rights.TRUNCATE,
}


class PreparedCall:
    """A jail that is ready, with a warden set aside for it. Nothing has run yet. Close it in any case."""

    def __init__(self, spec: JailSpec, planned: Planned, pool: Pool) -> None:
        self.spec = spec
        self.planned = planned
        self.survey = self.layout = planned.survey
        self.copy: Copy | None = None
        self._placeholders: list[str] = []
        self.handle = Handle(pool, spec.confinement)
        try:
            self.site = self._copy_site(pool) if spec.confinement.profile.workspace == "copy" else self.survey.site
            self.plan = planned.plan(self.site)
            self.argv = list(self._words())
        except BaseException:
            self.close()
            raise

    def _copy_site(self, pool: Pool) -> Site:
        from jailbind.workspace.views.copy import Copy

        confinement, direct, restrictions = self.spec.confinement, self.survey.site, self.survey.restrictions
        self.copy = copy = Copy(tool_folder(direct.root, confinement.name), direct.root, confinement.profile)
        pool.guard_folder(copy.slot)
        copy.fill(restrictions.folders, restrictions.hidden)
        return Site(copy.root, copy.moved(direct.cwd), copy.program(direct.program), is_copy=True)

    def _words(self) -> Iterator[places.Text]:
        first, *rest = self.spec.argv
        # Runtimes find their libraries from argv[0], so it must name what was found, not what was asked for.
        is_bare = isinstance(first, str) and "/" not in first and not self.spec.confinement.profile.toolchains
        yield first if is_bare else self.site.program
        for word in rest:
            if isinstance(word, str):
                yield word
            elif word[1] in places.PATHSPECS:
                yield from self.planned.pathspecs(word[1])
            else:
                yield places.fill(word, known_places(self.site.root, self.survey.facts.cache))

    @property
    def writable(self) -> list[str]:
        """Where the tool can change something that outlasts the call, its build cache aside."""
        paths = [] if self.copy else [grant.path for grant in self.spec.grants if grant.access == "write"]
        return [*self.survey.facts.write, *paths]

    def _rule(self, grant: PathGrant) -> Rule:
        if not grant.inode:
            # Landlock can grant only what exists.
            os.close(os.open(grant.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666))
            self._placeholders.append(grant.path)
            # Any write, truncation or touch then shows, however coarse the clock.
            os.utime(grant.path, ns=(0, 0), follow_symlinks=False)
        return os.fsencode(grant.path), _ACCESS[grant.access], grant.inode

    def _drop_placeholders(self, succeeded: bool) -> None:
        while self._placeholders:
            path = self._placeholders.pop()
            if os.path.isfile(path) and not os.path.getsize(path) and not (succeeded and os.path.getmtime(path)):
                os.unlink(path)

    def send_ahead(self, live: bool, stdout_fd: int | None = None) -> None:
        """Let the warden finish the jail while the receipt is written. It runs nothing before `run`."""
        spec, copy = self.spec, self.copy
        job = Job(
            argv=[as_word(word) for word in self.argv],
            rules=[(os.fsencode(copy.root), rights.WRITE, 0)] if copy else [self._rule(grant) for grant in spec.grants],
            stdin=spec.stdin,
            live=live,
            collect=spec.collect,
            copy_bytes=copy.size if copy else 0,
        )
        self.handle.send_ahead(self.plan, job, spec.stdin_fd, stdout_fd)

    def run(self, on_output: OnOutput | None = None, cancel: Cancel | None = None) -> Observation:
        """Run the tool. After an exception, such as KeyboardInterrupt, call `abort`."""
        if cancel and cancel.cancelled:
            return self.abort()
        if not self.handle.sent:
            try:
                self.send_ahead(live=on_output is not None)
            except OSError as error:
                self._drop_placeholders(succeeded=False)
                return Observation("setup_failed", detail=error.strerror)
        self.handle.go()
        seen = self.handle.wait(on_output, cancel)
        self._drop_placeholders(succeeded=seen.exit_code == 0)
        return seen

    def abort(self) -> Observation:
        """End the call, and wait until its processes are gone."""
        seen = self.handle.abort()
        self._drop_placeholders(succeeded=False)
        return seen

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        handle = self.handle
        handle.close()
        if self.copy:
            # A tool that was cut short may have left half an object file, with a time that says it is fresh.
            self.copy.close(keep=handle.seen.outcome == "exited" if handle.seen else not handle.sent)
