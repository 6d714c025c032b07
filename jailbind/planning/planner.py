"""Survey, plan, provision: each done again only when what it rests on has changed."""

import hashlib
import os
from functools import cached_property
from typing import TYPE_CHECKING

from jailbind.fs.paths import beneath
from jailbind.jail.facts import Site
from jailbind.jail.plan import layers_of, plan_for
from jailbind.jail.spec import Confinement
from jailbind.planning.provision import provision
from jailbind.planning.survey import Survey, survey
from jailbind.protocol import Host, Plan
from jailbind.workspace.secrets import enters_git
from jailbind.workspace.workspace import Workspace

if TYPE_CHECKING:
    from jailbind.planning.egress.screen import Screen

_MOST_CONFINEMENTS = 64


def _inode(path: bytes) -> int:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return 0


class Planned:
    """One confinement, worked out against the host and the workspace as they are now."""

    def __init__(self, found: Survey, earlier: "Planned | None") -> None:
        self.survey = found
        self.layers = layers_of(found.confinement, found.facts.host)
        self._plans: dict[Site, Plan] = {}
        self._earlier: dict[Site, Plan] = earlier._earlier | earlier._plans if earlier else {}
        self._pathspecs: dict[str, list[str]] = {}

    def plan(self, site: Site) -> Plan:
        """A plan that comes out equal is the same object, and so keeps its waiting process."""
        if site not in self._plans:
            plan = plan_for(self.survey.confinement, self.survey.facts, site)
            # A rule holds on to the file, not to its name, so a file that was replaced makes another plan.
            plan = plan._replace(rules=[(path, access, _inode(path)) for path, access, _ in plan.rules])
            self._plans[site] = self._earlier[site] if self._earlier.get(site) == plan else plan
        return self._plans[site]

    def pathspecs(self, place: str) -> list[str]:
        if place not in self._pathspecs:
            from jailbind.workspace.git.excludes import pathspecs

            found, history = self.survey, place == "git_excludes"
            profile = found.confinement.profile
            self._pathspecs[place] = pathspecs(found.site.root, found.restrictions, profile, found.site.cwd, history)
        return self._pathspecs[place]

    @cached_property
    def profile_sha256(self) -> str:
        fields = vars(self.survey.confinement.profile).items()
        ordered = {name: sorted(value) if isinstance(value, frozenset) else value for name, value in fields}
        return hashlib.sha256(ascii(ordered).encode()).hexdigest()

    @cached_property
    def screen(self) -> "Screen | None":
        """What masks the secrets among the operator's variables that this jail is given."""
        if not self.survey.facts.passed:
            return None
        from jailbind.planning.egress.screen import Screen

        return Screen.of(self.survey.facts.passed)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return tuple(note for supply in self.survey.facts.supplies for note in supply.notes)

    @cached_property
    def withheld(self) -> tuple[str, ...]:
        """The workspace's files that this jail could read, were they not hidden."""
        found, workspace = self.survey, self.survey.workspace
        granted = (*found.facts.read, *found.facts.write)
        hidden = (path for path in found.restrictions.hidden - workspace.private if beneath(path, workspace.root))
        names = (path[len(workspace.root) + 1 :] for path in hidden if any(beneath(path, top) for top in granted))
        return tuple(sorted(name for name in names if not enters_git(name)))


class Planner:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._planned: dict[Confinement, Planned] = {}

    def planned(self, confinement: Confinement, host: Host) -> Planned:
        """Raises JailUnavailable if the jail cannot be as the profile states."""
        with self._workspace.lock:
            known = self._planned.get(confinement)
            if not (known and known.survey.facts.host is host and known.survey.is_current()):
                if len(self._planned) > _MOST_CONFINEMENTS:
                    self._planned.clear()
                known = self._planned[confinement] = Planned(
                    survey(confinement, self._workspace, host, known.survey if known else None), known
                )
            provision(known.survey.facts)
            return known
