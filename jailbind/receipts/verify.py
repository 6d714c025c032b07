"""The CI gate."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass

from jailbind.errors import JailbindError
from jailbind.receipts import keys, seal
from jailbind.receipts.reader import Problems, Progress, Reader
from jailbind.receipts.rules import Rules, checked_digest, judge, pair_up


@dataclass(frozen=True, slots=True, kw_only=True)
class Verdict:
    lines: int
    head: str
    ran: int
    refused: int
    problems: Problems

    @property
    def ok(self) -> bool:
        return not self.problems


def patch_digest(path: str | os.PathLike[str] | None) -> str | None:
    if path is None:
        return None
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise JailbindError(f"the patch {os.fspath(path)!r} cannot be read: {error.strerror}") from None


def verify(
    path: str | os.PathLike[str],
    rules: Rules,
    *,
    head: str | None = None,
    key: keys.PublicKey | None = None,
    progress: Progress | None = None,
) -> Verdict:
    """Judge one log. Whatever is wrong with it, even that it is missing, is in the verdict."""
    reader = Reader(path, progress)
    problems = reader.problems
    ran, refused = judge(pair_up(reader, problems), rules, problems)
    if head is not None and reader.lines and reader.head != head:
        problems.add(None, f"the head is {reader.head}, not {head}: the log was cut, extended or rewritten")
    if key is not None and reader.lines and (fault := seal.fault(reader, key)):
        problems.add(None, fault)
    return Verdict(lines=reader.lines, head=reader.head, ran=ran, refused=refused, problems=problems)


def assert_receipts(
    path: str | os.PathLike[str],
    allowed_ids: Iterable[int] | None = None,
    *,
    run: str | None = None,
    head: str | None = None,
    key: str | os.PathLike[str] | None = None,
    policy_sha256: str | None = None,
    patch: str | os.PathLike[str] | None = None,
    fail_on_denied: bool = False,
    fail_on_mutation: bool = False,
) -> None:
    """Raise AssertionError, naming the lines at fault, where `jailbind receipts verify` would exit 1.

    `key` is the path of a public key, and `patch` of an exported draft.
    A mistake in the arguments raises JailbindError.
    """
    __tracebackhide__ = True
    ids = None if allowed_ids is None else frozenset(allowed_ids)
    if ids and any(type(tool_id) is not int for tool_id in ids):
        raise JailbindError(f"allowed_ids must hold integers, not {allowed_ids!r}")
    rules = Rules(
        allowed_ids=ids,
        run=run,
        policy_sha256=checked_digest("policy_sha256", policy_sha256),
        patch_sha256=patch_digest(patch),
        fail_on_denied=fail_on_denied,
        fail_on_mutation=fail_on_mutation,
    )
    public = None if key is None else keys.PublicKey(key)
    verdict = verify(path, rules, head=checked_digest("head", head), key=public)
    if not verdict.ok:
        raise AssertionError("\n".join(verdict.problems.describe()))
