"""`jailbind receipts verify`."""

import argparse
import os
from dataclasses import asdict

from jailbind.cli.options import id_list
from jailbind.cli.receipts.progress import progress_line
from jailbind.cli.render import emit_json, paint
from jailbind.errors import JailbindError
from jailbind.receipts.keys import PublicKey
from jailbind.receipts.rules import Rules, checked_digest
from jailbind.receipts.seal import seal_path
from jailbind.receipts.verify import Verdict, patch_digest, verify


def configure(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=run)
    parser.epilog = (
        "A log always fails if it is missing, empty or damaged, or holds an unknown intent or a call that "
        "never finished."
    )
    add = parser.add_argument
    add("logs", nargs="+", metavar="LOG")
    add("--allow", type=id_list, metavar="IDS", help="fail if any other tool id ran, as in 1,2,3; `exec` is id 0")
    add("--run", metavar="ID", help="judge only this run's calls; the whole chain is still checked")
    add("--head", action="append", metavar="HASH", help="the last line's SHA-256; once for each LOG, in order")
    add("--key", metavar="PUBLIC", help="require LOG.seal to cover the whole log, signed for this key file")
    add("--policy-sha256", metavar="HASH", help="fail if a tool ran under a policy with another digest")
    add("--patch", metavar="FILE", help="fail unless the log records that a draft was exported as exactly this")
    add(
        "--fail-on-denied",
        action="store_true",
        help="fail if the jail denied anything, or could not observe it",
    )
    add("--fail-on-mutation", action="store_true", help="fail if a mutating tool ran, or any file changed")
    add("--json", action="store_true", help="print one JSON object for each log")


def run(args: argparse.Namespace) -> int:
    rules = Rules(
        allowed_ids=args.allow,
        run=args.run,
        policy_sha256=checked_digest("--policy-sha256", args.policy_sha256),
        patch_sha256=patch_digest(args.patch),
        fail_on_denied=args.fail_on_denied,
        fail_on_mutation=args.fail_on_mutation,
    )
    heads = [checked_digest("--head", head) for head in args.head or [None] * len(args.logs)]
    if len(heads) != len(args.logs):
        raise JailbindError(f"give --head once for each log, in order: got {len(heads)} for {len(args.logs)}")
    key = None if args.key is None else PublicKey(args.key)
    failed = False
    for log, head in zip(args.logs, heads, strict=True):
        with progress_line() as progress:
            verdict = verify(log, rules, head=head, key=key, progress=progress)
        if args.json:
            emit_json(_as_json(log, verdict))
        else:
            _print(log, verdict, key)
        failed |= not verdict.ok
    return int(failed)


def _as_json(log: str, verdict: Verdict) -> dict[str, object]:
    return {
        "log": log,
        "ok": verdict.ok,
        "lines": verdict.lines,
        "head": verdict.head if verdict.lines else None,
        "ran": verdict.ran,
        "refused": verdict.refused,
        "problem_count": verdict.problems.count,
        "problems": [asdict(problem) for problem in verdict.problems.first],
    }


def _print(log: str, verdict: Verdict, key: PublicKey | None) -> None:
    for problem in verdict.problems.describe():
        print(problem)
    if not verdict.ok:
        print(paint(f"{log}: FAILED", "red"), flush=True)
        return
    summary = f"{log}: ok: {verdict.ran} ran, {verdict.refused} refused, head {verdict.head}"
    if key:
        summary += f", sealed by key {key.fingerprint}"
    elif os.path.exists(seal_path(log)):
        summary += ", seal not checked (pass --key)"
    print(paint(summary, "green"), flush=True)
