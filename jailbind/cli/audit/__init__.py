"""`jailbind audit`: learn, check, compare and export a tool's syscalls."""

import argparse

from jailbind.cli.audit import check as audit_check
from jailbind.cli.audit import files as audit_files
from jailbind.cli.audit import learn as audit_learn

_ACTIONS = (
    ("learn", "run a tool, and write a profile that grants the syscalls that it used", audit_learn.configure),
    ("check", "the CI gate: exit 1 if a tool uses a syscall or program outside its baseline", audit_check.configure),
    ("diff", "compare two profiles, or what is granted with what was used", audit_files.configure_diff),
    ("export", "write a profile's filter for an OCI runtime, systemd or bubblewrap", audit_files.configure_export),
    ("report", "write one HTML page about a policy and its calls", audit_files.configure_report),
)


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    for name, summary, configure_action in _ACTIONS:
        configure_action(actions.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."))


def run(args: argparse.Namespace) -> int:
    status: int = args.action(args)
    return status
