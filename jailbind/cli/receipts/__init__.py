"""`jailbind receipts`: verify, read, compare and sign logs."""

import argparse

from jailbind.cli.receipts import read as receipts_read
from jailbind.cli.receipts import seal as receipts_seal
from jailbind.cli.receipts import verify as receipts_verify

_ACTIONS = (
    ("verify", "the CI gate: exit 0 if every log passes, else 1", receipts_verify.configure),
    ("show", "list the calls in a log", receipts_read.configure_show),
    (
        "diff",
        "show what one run did that another did not; exit 1 on a difference",
        receipts_read.configure_diff,
    ),
    ("keygen", "make a key pair for seals", receipts_seal.configure_keygen),
    ("seal", "sign a finished log, in LOG.seal", receipts_seal.configure_seal),
)


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    for name, summary, configure_action in _ACTIONS:
        description = f"{summary[0].upper()}{summary[1:]}."
        configure_action(actions.add_parser(name, help=summary, description=description))


def run(args: argparse.Namespace) -> int:
    status: int = args.action(args)
    return status
