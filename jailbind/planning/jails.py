"""The wardens and the plans of one workspace, kept from one call to the next."""

import os

from jailbind.errors import JailUnavailable
from jailbind.jail.pool import Pool
from jailbind.jail.spec import JailSpec
from jailbind.planning.planner import Planner
from jailbind.planning.prepared import PreparedCall
from jailbind.planning.viewing import Views
from jailbind.workspace.workspace import Workspace


class Jails:
    def __init__(self, workspace: Workspace, pool: Pool | None = None) -> None:
        self.workspace = workspace
        self.pool = pool or Pool()
        self._planner = Planner(workspace)
        self.views = Views(workspace)
        self._pid = os.getpid()

    def leave_parent(self) -> None:
        """A forked child must not talk to its parent's wardens, nor end them."""
        if self._pid != os.getpid():
            self._pid, self.pool, self._planner = os.getpid(), Pool(), Planner(self.workspace)
            self.views = Views(self.workspace)
            self.workspace.reset()

    def prepare(self, spec: JailSpec) -> PreparedCall:
        """Raises JailUnavailable if the jail cannot be as the profile states."""
        try:
            return PreparedCall(spec, self._planner.planned(spec.confinement, self.pool.host()), self.pool, self.views)
        except OSError as error:
            raise JailUnavailable(f"the jail could not be built: {error.strerror}") from error

    def close(self) -> None:
        self.leave_parent()
        self.pool.close()
        self._planner, self.views = Planner(self.workspace), Views(self.workspace)
        self.workspace.reset()
