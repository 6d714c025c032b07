"""What a tool did to its copy."""

from jailbind.planning.prepared import PreparedCall


class Stage:
    def __init__(self, prepared: PreparedCall) -> None:
        self.changes = prepared.view.changes
