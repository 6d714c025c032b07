"""argparse, with the habits that every command shares."""

import argparse
import os
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

from jailbind.text import printable


def _formatter(prog: str) -> argparse.HelpFormatter:
    # Without a width argparse imports shutil, and three compression libraries with it, on every start.
    try:
        columns = os.get_terminal_size().columns or 100
    except OSError:
        columns = 100
    return argparse.HelpFormatter(prog, width=min(columns, 120) - 2)


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**{"formatter_class": _formatter, "allow_abbrev": False, **options})

    def parse_known_args(self, args: Iterable[str] | None = None, namespace: Any = None) -> Any:
        """Lets an option stand in the middle of a list of words, as in `call INTENT --json NAME=VALUE`."""
        found, rest = super().parse_known_args(None if args is None else list(args), namespace)
        lists = [action for action in self._get_positional_actions() if action.nargs in ("*", "+")]
        end = rest.index("--") if "--" in rest else len(rest)
        if lists and rest and not lists[-1].type and not any(word.startswith("-") for word in rest[:end]):
            setattr(found, lists[-1].dest, [*getattr(found, lists[-1].dest), *rest[:end], *rest[end + 1 :]])
            rest = []
        return found, rest

    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        self.exit(2, f"{self.prog}: error: {printable(message)}\n")
