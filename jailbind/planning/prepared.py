"""One call's jail, from ready to closed."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

from jailbind.jail import places
from jailbind.jail.handle import Cancel, Handle, OnOutput
from jailbind.jail.plan import as_word, known_places
from jailbind.jail.pool import Pool
from jailbind.jail.spec import JailSpec, PathGrant
from jailbind.kernel import rights
from jailbind.planning import viewing
from jailbind.planning.planner import Planned
from jailbind.protocol import Job, Observation, Rule
from jailbind.workspace.views.view import View

if TYPE_CHECKING:
    from jailbind.planning.egress.proxies import Proxies, Proxy
    from jailbind.workspace.views.caches import Lease

_ACCESS = {
    "read": rights.READ_FILE,
    "list": rights.READ_DIR,
    "write": rights.READ_FILE | rights.WRITE_FILE | rights.TRUNCATE,
}


class PreparedCall:
    """A jail that is ready, with a warden set aside for it. Nothing has run yet. Close it in any case."""

    def __init__(
        self, spec: JailSpec, planned: Planned, pool: Pool, views: viewing.Views, proxies: "Proxies | None"
    ) -> None:
        self.spec = spec
        self.planned = planned
        self.notes = planned.notes + viewing.notes(planned.survey)
        self.survey = survey = planned.survey
        self._placeholders: list[str] = []
        self._cache: Lease | None = None
        self._proxy: Proxy | None = None
        self.view = View(survey.site.root)
        try:
            self._cache = viewing.lease_cache(survey)
            self.view = views.open(spec, survey, lasting=bool(spec.service))
            self.site = viewing.site_in(self.view, survey, self._cache)
            self.program_sha256 = viewing.program_digest(self.view, survey)
            self._grants = list(viewing.grants_in(self.view, spec))
            self.plan = planned.plan(self.site)
            self.argv = list(self._words())
            if proxies:
                self._proxy = proxies.start(spec.confinement.profile, survey.facts.host.folder)
            # A waiting process is already in its working folder, so each such folder has its own.
            self.handle = Handle(pool, (spec.confinement, self.site) if self.view.is_copy else spec.confinement)
        except BaseException:
            self._let_go(keep=True)
            raise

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
    def withheld(self) -> tuple[str, ...]:
        withheld, view = self.planned.withheld, self.view
        if view.fixtures or view.withheld:
            return tuple(sorted({*withheld, *view.withheld} - view.fixtures))
        return withheld

    @property
    def writable(self) -> list[str]:
        """Where the tool can change something that outlasts the call, its build cache aside."""
        paths = [] if self.view.is_copy else [grant.path for grant in self.spec.grants if grant.access == "write"]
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
        spec = self.spec
        job = Job(
            argv=[as_word(word) for word in self.argv],
            rules=[*viewing.rules_in(self.view, self.survey), *map(self._rule, self._grants)],
            stdin=spec.stdin,
            live=live,
            serves=spec.serves,
            uses=spec.uses,
            copy_bytes=self.view.size if self.site.is_copy else 0,
        )
        if proxy := self._proxy:
            with proxy.link:
                self.handle.send_ahead(
                    self.plan, proxy.attached(job), spec.stdin_fd, stdout_fd, proxy=proxy.link.fileno()
                )
        else:
            self.handle.send_ahead(self.plan, job, spec.stdin_fd, stdout_fd)

    def masked(self, seen: Observation) -> Observation:
        return screen.observation(seen) if (screen := self.planned.screen) else seen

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
        live = self.planned.screen and on_output and self.planned.screen.live(on_output)
        seen = self.masked(self.handle.wait(live or on_output, cancel))
        if live:
            live.flush()
        self._drop_placeholders(succeeded=seen.exit_code == 0)
        return seen

    def abort(self) -> Observation:
        """End the call, and wait until its processes are gone."""
        seen = self.masked(self.handle.abort())
        self._drop_placeholders(succeeded=False)
        return seen

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        handle = self.handle
        handle.close()
        # A tool that was cut short may have left half an object file, with a time that says it is fresh.
        self._let_go(keep=handle.seen.outcome == "exited" if handle.seen else not handle.sent)

    def _let_go(self, keep: bool) -> None:
        if self._proxy:
            self._proxy.close()
        try:
            self.view.close(keep)
        finally:
            cache, self._cache = self._cache, None
            if cache:
                cache.close()
        if cache or self.view.is_copy:
            viewing.tidy()
