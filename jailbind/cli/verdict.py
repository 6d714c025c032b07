"""What an operator is told about a call, beyond the tool's own output."""

from collections.abc import Iterator, Sequence

from jailbind.cli import options
from jailbind.cli.render import emit_json, say, shorten
from jailbind.result import Result

_LONGEST_HINT = 400


def command_line(words: Sequence[str]) -> str:
    import shlex

    return shlex.join(words)


def failure(result: Result) -> str | None:
    """Why the call is not ok, in one line."""
    if result.error:
        verb = "failed" if result.error == "write_failed" else "refused"
        return ": ".join(filter(None, (verb, result.error, result.detail)))
    return ": ".join(filter(None, (result.ending(), result.detail))) or None


def changes(result: Result) -> Iterator[str]:
    for verb, paths in (result.receipt.get("changed") or {}).items():
        if paths:
            yield f"{verb} {shorten(', '.join(paths), _LONGEST_HINT)}"


def denials(result: Result) -> Iterator[str]:
    """Only what the warden saw. A tool's own words about permissions prove nothing."""
    if denied := result.receipt.get("denied_syscalls"):
        yield "the jail denied: " + ", ".join(f"{name} x{count}" for name, count in denied.items())


def remedy(result: Result, log: str) -> Iterator[str]:
    if result.approval:
        yield f"to see and approve it: jailbind approve {result.approval} --run"
    elif result.error in ("jail_unavailable", "service_unavailable"):
        yield "`jailbind doctor` checks this host, workspace and policy"
    elif result.error == "receipt_unwritable":
        yield f"the log is {log}; name another with --receipts"


def conclude(result: Result, log: str, why: Sequence[str], as_json: bool, traced: bool) -> int:
    """End `call` or `exec`. `why` holds the words that make `jailbind why` repeat the call, if it can."""
    if as_json:
        emit_json(options.as_json(result))
    else:
        for line in changes(result):
            say(line, "green")
        # A tool's own status speaks for itself, as it would without a jail.
        if (cause := failure(result)) and (result.error or result.outcome != "exited"):
            say(cause, "red")
        for note in result.all_notes():
            say(note, "dim")
    for line in remedy(result, log):
        say(line)
    ran_and_failed = result.outcome and not (result.ok or result.error)
    if ran_and_failed or traced:
        for line in denials(result):
            say(line, "yellow")
    if traced and result.outcome and result.receipt:
        say(f"the trace is in the call's last line in {log}", "dim")
    if ran_and_failed and why:
        command = command_line(["jailbind", "why", *why])
        if len(command) > _LONGEST_HINT or not command.isprintable():
            command = "jailbind why, with the same arguments"
        say(f"to see whether the jail was the cause: {command}", "dim")
    return options.exit_status(result)
