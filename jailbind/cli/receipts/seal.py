"""`jailbind receipts keygen` and `seal`."""

import argparse
from dataclasses import asdict

from jailbind.cli.receipts.progress import progress_line
from jailbind.cli.render import emit_json, paint, say
from jailbind.receipts import keys
from jailbind.receipts.seal import seal_path, write_seal


def configure_keygen(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=keygen)
    parser.epilog = "The pair goes in jailbind's state folder, which no tool can read. Prints the public key's path."
    parser.add_argument("--name", default=keys.DEFAULT_NAME, help="the pair's name (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print both paths and the fingerprint as JSON")


def keygen(args: argparse.Namespace) -> int:
    private, public = keys.generate(args.name)
    fingerprint = keys.PublicKey(public).fingerprint
    if args.json:
        emit_json({"private": private, "public": public, "key": fingerprint})
    else:
        say(f"made key {fingerprint}; keep {private} secret, and give `verify --key` the public half")
        print(paint(public, None))
    return 0


def configure_seal(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=seal)
    parser.epilog = "A line added later fails `verify --key` until the log is sealed again."
    parser.add_argument("logs", nargs="+", metavar="LOG")
    parser.add_argument("--key", metavar="PRIVATE", help="a private key file (default: the one from keygen)")
    parser.add_argument("--json", action="store_true", help="print one JSON object for each log")


def seal(args: argparse.Namespace) -> int:
    key = keys.PrivateKey(keys.key_paths()[0] if args.key is None else args.key)
    for log in args.logs:
        with progress_line() as progress:
            made = write_seal(log, key, progress)
        if args.json:
            emit_json({"log": log, "seal": seal_path(log), **asdict(made)})
        else:
            print(paint(f"{seal_path(log)}: {made.lines} lines, head {made.head}, key {made.key}", None))
    return 0
