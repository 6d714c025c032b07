"""Which view a call gets, and what its jail may do there."""

import os
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from jailbind.errors import JailUnavailable, ProgramMissing, Refusal
from jailbind.fs import programs
from jailbind.fs.paths import beneath, real_path
from jailbind.jail.facts import Site
from jailbind.jail.spec import JailSpec, PathGrant, Profile
from jailbind.kernel import rights
from jailbind.planning.survey import Survey
from jailbind.protocol import Rule
from jailbind.text import printable
from jailbind.workspace.views.view import View
from jailbind.workspace.workspace import Workspace

if TYPE_CHECKING:
    from jailbind.workspace.drafts.overlay import Overlay
    from jailbind.workspace.views.caches import Lease
    from jailbind.workspace.views.copies import Copies, Keep
    from jailbind.workspace.views.source import Shape


class Views:
    """Opens the views of one workspace."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._copies: Copies | None = None

    def open(self, spec: JailSpec, survey: Survey, lasting: bool = False) -> View:
        """A tool runs in the workspace itself wherever that is the same to it, since that costs nothing.

        A `lasting` view is for a service, and must be able to follow whatever the draft comes to hold.
        """
        draft, root, profile = self._workspace.draft, self._workspace.root, spec.confinement.profile
        # In a draft, what a tool writes to its arguments must not reach the workspace.
        if profile.workspace == "copy" or (draft and any(grant.access == "write" for grant in spec.grants)):
            return self._copy(spec, survey, writable=True)
        if not draft:
            return View(root)
        overlay = draft.overlay()
        if (spec.layer == "workspace" or not overlay.entries) and not lasting:
            return View(root, overlay.digest)
        if spec.layer == "draft":
            return self._copy(spec, survey, writable=False, draft_only=True)
        if any(beneath(path, root) or beneath(root, path) for path in (*survey.facts.read, *survey.facts.write)):
            return self._copy(spec, survey, writable=False, written=_written(overlay, survey), lasting=lasting)
        named = [grant.path[len(root) + 1 :] for grant in spec.grants]
        if not any(map(overlay.touches, named)):
            return View(root, overlay.digest)
        is_own = all(path in overlay.entries for path in named) and {grant.access for grant in spec.grants} == {"read"}
        is_all = spec.confinement.cwd == "." and not beneath(survey.site.program, root)
        return self._copy(spec, survey, writable=False, draft_only=is_own and is_all)

    def _copy(
        self,
        spec: JailSpec,
        survey: Survey,
        writable: bool,
        written: tuple[str, ...] = (),
        draft_only: bool = False,
        lasting: bool = False,
    ) -> View:
        from jailbind.workspace.views.caches import limit
        from jailbind.workspace.views.copies import Copies, Wanted

        limit()  # A mistake in it is told before the call, and not after.
        profile, facts, draft = spec.confinement.profile, survey.facts, self._workspace.draft
        self._copies = self._copies or Copies(self._workspace)
        # A shared copy follows the draft while it is being read. A test's result is for one content of the draft, and
        # so is a pin, so only jailbind's own readers and single processes with path arguments share one.
        is_reader = spec.confinement.git or (survey.outside is None and profile.limits.processes == 1)
        is_alone = writable or lasting or not is_reader or profile.hosts or profile.ports
        shape, keep = _shape(profile, writable, written, draft_only, spec.layer == "whole")
        wanted = Wanted(
            shape=shape,
            secrecy=survey.secrecy,
            owner=None if is_alone or not draft else draft.name,
            granted=(*facts.system, *facts.read, *facts.write),
            cache=os.path.dirname(facts.cache) if facts.cache else None,
            keep=keep,
            draft_only=draft_only,
            surveyed=survey.restrictions if writable and survey.outside is not None else None,
            # A built-in tool brings a git folder of its own.
            with_git=self._workspace.root in (*facts.read, *facts.write) and not spec.confinement.git,
        )
        return self._copies.lend(wanted)


def _written(overlay: "Overlay", survey: Survey) -> tuple[str, ...]:
    """The write grants in the workspace. They lead to the real files, so the draft must have no say there."""
    root = overlay.root
    found = tuple(path[len(root) + 1 :] for path in survey.facts.write if beneath(path, root) or beneath(root, path))
    for path in filter(overlay.touches, found):
        where = printable(path) if path else "the workspace"
        words = f"this tool writes straight into {where}, where the draft has changes; a person must apply them first"
        raise Refusal("path_not_allowed", words)
    return found


@cache
def _shape(
    profile: Profile, writable: bool, written: tuple[str, ...], draft_only: bool, is_whole: bool
) -> tuple["Shape", "Keep"]:
    from jailbind.toolchains import copy_rules
    from jailbind.workspace import storage
    from jailbind.workspace.patterns import matcher
    from jailbind.workspace.views.copies import Keep
    from jailbind.workspace.views.kept import EXECUTABLES
    from jailbind.workspace.views.source import Shape

    rules = copy_rules(profile.toolchains)
    link, keep = (profile.link, (*profile.keep, *rules.keep)) if writable else ((), ())
    is_dependency, is_linked, is_kept = matcher(rules.link), matcher(link), matcher(keep)

    def is_wanted(path: str, is_folder: bool) -> bool:
        folder, _, name = path.rpartition("/")
        is_tools_own = name in rules.mirror_own and folder.rpartition("/")[2] in rules.mirror
        return is_tools_own or is_kept(path, is_folder)

    key = (writable, draft_only, is_whole, profile.hide, profile.reveal, link, keep, written)
    shape = Shape(
        key=storage.short_digest(ascii(key), 6),
        writable=writable,
        rules=rules,
        is_dependency=lambda path: is_dependency(path, True),
        is_linked=lambda path: is_linked(path, True),
        is_kept=lambda path: is_kept(path, True),
        is_whole=is_whole,
        written=frozenset(written),
    )
    return shape, Keep(is_wanted, EXECUTABLES in keep)


def _is_copied(view: View, path: str) -> bool:
    """Whether the view has an entry of its own there, and not a link to the workspace's."""
    return real_path(moved := view.moved(path)) == moved


def lease_cache(survey: Survey) -> "Lease | None":
    if not survey.facts.cache:
        return None
    from jailbind.workspace.views.caches import Lease, limit

    limit()
    lease = Lease(survey.facts.cache, survey.site.root, survey.confinement.name)
    try:
        lease.forget(survey.site.root, survey.restrictions.withheld)
    except OSError:
        lease.close()
        raise
    return lease


def tidy() -> None:
    from jailbind.workspace.views.caches import sweep_if_due

    sweep_if_due()


def site_in(view: View, survey: Survey, cache: "Lease | None") -> Site:
    """Where the call runs, with its cache made ready for that place."""
    # A tool that cannot write in its tree builds in its cache.
    if cache and survey.confinement.profile.workspace != "copy":
        cache.build_from(view.tree)
    direct = survey.site._replace(inodes=(cache.inode,)) if cache else survey.site
    if not view.is_copy:
        return direct
    cwd = view.moved(direct.cwd)
    inodes = (*direct.inodes, os.stat(cwd).st_ino)
    program = view.moved(direct.program)
    # An environment knows itself by its path, and the copy only links it.
    is_own = beneath(direct.program, direct.root) and _is_copied(view, os.path.dirname(direct.program))
    is_writable = survey.confinement.profile.workspace == "copy"
    return Site(view.root, cwd, program if is_own else direct.program, is_writable, inodes)


def program_digest(view: View, survey: Survey) -> str | None:
    """Of the file that will run, which a draft may have changed."""
    if not (view.draft_digest and beneath(survey.site.program, survey.site.root)):
        return survey.program_sha256
    if not programs.is_program(moved := view.moved(survey.site.program)):
        raise ProgramMissing(" in the draft")
    if (found := programs.digest(moved)) != survey.program_sha256 and survey.confinement.sha256:
        raise JailUnavailable("in the draft, the tool's executable does not have the sha256 that the policy pins")
    return found


def notes(survey: Survey) -> tuple[str, ...]:
    """A draft has no say in which toolchain a jail gets, and the model must not think that it had."""
    draft, start = survey.workspace.draft, len(survey.site.root) + 1
    if not (draft and survey.confinement.profile.toolchains and (drafted := draft.overlay().paths)):
        return ()
    consulted = {path for supply in survey.facts.supplies for path in supply.consulted}
    names = sorted(drafted.intersection(path[start:] for path in consulted if beneath(path, survey.site.root)))
    listed = ", ".join(map(printable, names))
    return (f"the toolchain was chosen without the draft's changes to {listed}",) if names else ()


def grants_in(view: View, spec: JailSpec) -> Iterator[PathGrant]:
    """The path arguments that need a rule, where the view has them."""
    for grant in spec.grants if spec.confinement.profile.workspace != "copy" else ():
        if view.is_copy and _is_copied(view, grant.path):
            path = view.moved(grant.path)
            yield grant._replace(path=path, inode=os.lstat(path).st_ino if grant.inode else 0)
        elif view.is_copy and grant.access == "write":
            raise Refusal("path_not_allowed", "in a draft, this tool cannot change a dependency or a very large file")
        elif spec.layer == "workspace" and view.draft_digest and grant.access == "list":
            # The draft's look-up gives no inode for a folder that it changes.
            yield grant._replace(inode=os.lstat(grant.path).st_ino)
        else:
            yield grant


def rules_in(view: View, survey: Survey) -> list[Rule]:
    """What the profile grants of the workspace, granted in the view. Nothing that is hidden has its content there."""
    if not view.is_copy:
        return []
    # Above the copy there are only links, which grant nothing, and git's own files.
    above = [(os.fsencode(view.git_top), rights.READ, 0)] if view.git_top else []
    if survey.confinement.profile.workspace == "copy":
        written = [view.root, *([f"{view.git_top}/.git"] if view.git_top else [])]
        return [*above, *((os.fsencode(path), rights.WRITE, 0) for path in written)]
    root, facts = survey.site.root, survey.facts
    paths = [root if beneath(root, path) else path for path in (*facts.read, *facts.write)]
    copied = [view.moved(path) for path in paths if beneath(path, root) and _is_copied(view, path)]
    return [*above, *((os.fsencode(path), rights.READ, 0) for path in copied if os.path.exists(path))]
