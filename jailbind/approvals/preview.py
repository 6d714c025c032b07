"""What a person is shown of a pin."""

import json
import shlex
from collections.abc import Iterator

from jailbind.approvals.differences import Difference, Line, differences, extent, warning
from jailbind.approvals.edits.workbench import RealTree
from jailbind.approvals.pin import Pin
from jailbind.errors import Refusal
from jailbind.fs.change import State, is_file, state_of
from jailbind.text import exact
from jailbind.workspace.drafts.store import Draft


def present_state(path: str) -> State:
    try:
        return state_of(path)
    except (OSError, Refusal):
        return None


def present_digest(path: str) -> str | None:
    """None where there is no regular file."""
    return state if is_file(state := present_state(path)) else None


def is_stale(pin: Pin) -> bool:
    if pin.draft and Draft(pin.workspace, pin.draft).digest != pin.draft_sha256:
        return True
    return any(present_digest(f"{pin.workspace}/{path}") != sha256 for path, sha256 in pin.files.items()) or any(
        present_state(f"{pin.workspace}/{change.path}") != change.before for change in pin.changes
    )


def _of_draft(pin: Pin) -> list[Difference] | None:
    """None if the draft no longer holds what the pin covers."""
    draft = Draft(pin.workspace, pin.draft or "")
    with draft.locked():
        return differences(draft.changes(), draft.base, pin.run_by) if draft.digest == pin.draft_sha256 else None


def _call(pin: Pin) -> Iterator[Line]:
    yield exact(f"runs: {shlex.join(pin.argv)}"), "cyan"
    for name, value in pin.args.items():
        yield exact(f"with: {name} = {json.dumps(value, ensure_ascii=False)}"), None
    yield from ((f"stdin: {exact(line)}", None) for line in (pin.stdin.split("\n") if pin.stdin else ()))
    yield from ((exact(line), "yellow") for line in pin.reach)
    yield from (warning(path, runner) for path, runner in pin.run_by.items())


def _shown(pin: Pin) -> tuple[str, list[Line]]:
    lines: list[Line] = []
    if pin.kind == "diff":
        found = differences(pin.changes, RealTree(pin.workspace).read, pin.run_by)
        what = f"changes {extent(found)}"
        if status := pin.ran.get("exit_code"):
            lines.append((f"The tool that made this change ended with exit status {status}.", "yellow"))
    else:
        found, what = [], "runs a command"
        lines += _call(pin)
        if pin.draft and (drafted := _of_draft(pin)) is None:
            lines.append(("The draft has changed since; this can no longer be approved.", "yellow"))
        elif pin.draft and drafted:
            found, what = drafted, f"{what} on the unreviewed {extent(drafted)} of draft {pin.draft}"
            lines.append((f"It can run the code in draft {pin.draft}, which follows.", "yellow"))
    what += " and touches what runs by itself" * bool(pin.run_by)
    return what, [*lines, *(line for difference in found for line in difference.lines)]


def stakes(pin: Pin) -> str:
    """What approving would do, such as "changes 2 files (+5 -1)", in none of the model's words."""
    return _shown(pin)[0]


def preview(pin: Pin) -> list[Line]:
    """Lines of escaped text, each with the name of a style. The first says by itself what is at stake."""
    what, lines = _shown(pin)
    return [(f"pin {pin.id}: {pin.intent} (id {pin.tool_id}) {what} in {exact(pin.workspace)}", "bold"), *lines]
