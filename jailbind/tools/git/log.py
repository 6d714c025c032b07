"""The built-in tool `git_log`."""

from jailbind.tools import paging
from jailbind.tools.call import Answer, Call
from jailbind.tools.git import revisions
from jailbind.tools.git.session import Git, literal

_LONGEST_LINE = 500


def answer(call: Call) -> Answer:
    values = call.values
    offset, limit = values["offset"], values["limit"]
    git, path = Git.around(call, values["path"])
    git.require_repository()
    is_unborn = values["revision"] == "HEAD" and not git.snapshot.has_commit
    revision = ["--ignore-missing", "HEAD"] if is_unborn else [revisions.checked(git, values["revision"])]
    only = [literal(path)] if git.repository.prefix or path != "." else []
    # One more than was asked for shows whether there are more.
    window = [f"--skip={offset - 1}", f"--max-count={limit + 1}"]
    ran = git.run(["log", "--no-color", "--date=short", "--format=%h %ad %aN: %s", *window, *revision, "--", *only])
    commits = paging.split(ran.output)
    page = call.fill(call.clipped(paging.decoded(line), _LONGEST_LINE) for line in commits[:limit])
    if page.lines < len(commits):
        last = offset + page.lines - 1
        call.notes.append(f"commits {offset} to {last} are shown; for older ones, call again with offset={last + 1}")
    elif is_unborn:
        call.notes.append("there are no commits yet")
    elif not commits:
        call.notes.append(f"offset {offset} is past the end" if offset > 1 else "no commit matches")
        call.notes += ["`path` takes no wildcards"] * ("*" in path)
    if page.lines == len(commits) and git.snapshot.shallow:
        call.notes.append("this clone is shallow, so older commits may be missing")
    if not paging.is_utf8(ran.output):
        call.notes.append(paging.NOT_UTF8)
    return Answer(page.text)
