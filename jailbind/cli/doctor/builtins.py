"""`doctor`'s checks of the workspace as the policy sees it: what is hidden, and whether the built-in tools work."""

import os
from collections.abc import Iterator, Sequence

from jailbind.binder import Binder
from jailbind.cli.doctor.host import Finding
from jailbind.cli.render import shorten
from jailbind.cli.verdict import failure
from jailbind.fs.paths import ancestors
from jailbind.policy.model import Tool
from jailbind.result import Result
from jailbind.workspace.secrets import secrecy

# Also as an older `init` wrote them out in full.
_READERS = ("read_repo_file", "list_repo_dir", "search_repo", "find_repo_files", "git_status", "git_diff", "git_log")


def cause(result: Result) -> str:
    return shorten(result.stderr.strip().rpartition("\n")[2] or failure(result) or "no error", 200)


def can_be_tried(tool: Tool) -> bool:
    is_contained = not (tool.mutating or tool.leads_out or tool.uses) and tool.gate == "open"
    return is_contained and bool(tool.builtin or tool.intent in _READERS) and tool.profile.workspace == "direct"


def hidden(binder: Binder) -> Iterator[Finding]:
    withheld = binder.workspace.restrictions(secrecy(*binder.policy.everywhere)).withheld
    if not withheld:
        yield Finding("ok", "hidden", "no file in the workspace is hidden")
    for path, reason in withheld.items():
        yield Finding("note", "hidden", f"{path}: {reason.value}")


def _in_repository(root: str) -> bool:
    return any(os.path.lexists(f"{folder}/.git") for folder in ancestors(root))


def tried(binder: Binder, tools: Sequence[Tool], sample: str | None, chosen: bool) -> Iterator[Finding]:
    """`sample` is a file that a model could ask for. `chosen` is false for the embedded policy."""
    for tool in tools:
        name, kind = f"tool {tool.intent}", tool.builtin or tool.intent
        args = {key: sample if arg.kind == "path" else "jailbind" for key, arg in tool.parameters if arg.required}
        if None in args.values():
            yield Finding("note", name, "not tried: the workspace has no file to try it on")
        elif kind.startswith("git_") and not _in_repository(binder.workspace.root):
            yield Finding("note", name, "not tried: the workspace is not in a git repository")
        else:
            result = binder.dispatch(tool.intent, args)
            found_nothing = kind.startswith(("search", "find")) and result.exit_code == 1 and not result.stderr
            if result.ok or found_nothing:
                yield Finding("ok", name, f"ran under {tool.profile.name}")
            else:
                remedy = f"`jailbind why {tool.intent}` shows whether the jail is the cause"
                yield Finding("fail" if chosen else "warn", name, cause(result), remedy)
