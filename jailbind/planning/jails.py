"""The wardens and the plans of one workspace, kept from one call to the next."""

import os
from typing import TYPE_CHECKING

from jailbind.errors import JailUnavailable
from jailbind.jail.pool import Pool
from jailbind.jail.spec import Confinement, JailSpec
from jailbind.planning.planner import Planned, Planner
from jailbind.planning.prepared import PreparedCall
from jailbind.planning.viewing import Views
from jailbind.workspace.workspace import Workspace

if TYPE_CHECKING:
    from jailbind.planning.egress.proxies import Proxies


class Jails:
    def __init__(self, workspace: Workspace, pool: Pool | None = None) -> None:
        self.workspace = workspace
        self.pool = pool or Pool()
        self._planner = Planner(workspace)
        self.views = Views(workspace)
        self._proxies: Proxies | None = None
        self._pid = os.getpid()

    def leave_parent(self) -> None:
        """A forked child must not talk to its parent's wardens, nor end them."""
        if self._pid != os.getpid():
            self._pid, self.pool, self._planner = os.getpid(), Pool(), Planner(self.workspace)
            self.views, self._proxies = Views(self.workspace), None
            self.workspace.reset()

    def planned(self, confinement: Confinement) -> Planned:
        return self._planner.planned(confinement, self.pool.host())

    def _kept_proxies(self) -> "Proxies":
        from jailbind.planning.egress.proxies import Proxies

        with self.workspace.lock:
            self._proxies = self._proxies or Proxies()
            return self._proxies

    def prepare(self, spec: JailSpec) -> PreparedCall:
        """Raises JailUnavailable if the jail cannot be as the profile states."""
        try:
            proxies = self._kept_proxies() if spec.confinement.profile.hosts else None
            return PreparedCall(spec, self.planned(spec.confinement), self.pool, self.views, proxies)
        except OSError as error:
            raise JailUnavailable(f"the jail could not be built: {error.strerror}") from error

    def close(self) -> None:
        self.leave_parent()
        self.pool.close()
        if self._proxies:
            self._proxies.close()
        self._planner, self.views = Planner(self.workspace), Views(self.workspace)
        self.workspace.reset()
