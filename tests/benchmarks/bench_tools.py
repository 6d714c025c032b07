"""The built-in tools beside the user's own git, in Django's source. It is downloaded with pip."""

import subprocess
import time
from pathlib import Path

from bench_views import django
from harness import expecting, interleave, report, run_parts

from jailbind import Binder

RELEASED = Path(__file__).parent.parent / "fixtures/v1/default.toml"
CHANGED = ("django/db/models/base.py", "django/db/models/query.py", "docs/index.txt")


def git_tools(base):
    root = django(base)

    def git(*words):
        identity = ["-c", "user.name=bench", "-c", "user.email=bench@example.invalid", "-c", "gc.auto=0"]
        return subprocess.run(["git", *identity, *words], cwd=root, capture_output=True, text=True).stdout

    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Django"]):
        git(*words)
    for name in CHANGED:
        (root / name).write_text((root / name).read_text() + "# changed\n")
    # git rereads every file that is no older than its index.
    time.sleep(1.1)
    git("status")
    cases = [
        ("search_repo", {"pattern": "get_queryset"}, ["grep", "-nI", "get_queryset"]),
        ("search_repo", {"pattern": r"def \w+_view\("}, ["grep", "-nIP", r"def \w+_view\("]),
        ("git_status", {}, ["status", "--short", "--branch"]),
        ("git_diff", {}, ["diff", "HEAD"]),
    ]
    with Binder(root) as binder:
        for intent, args, words in cases:
            wanted = git(*words)
            contenders = {
                "jailbind": expecting(wanted, lambda call=(intent, args): binder.dispatch(*call).stdout),
                "the user's git": expecting(wanted, lambda words=words: git(*words)),
            }
            report(f"git {' '.join(words)}", interleave(contenders, 30), "the user's git")


def read(base):
    (root := base / "work").mkdir()
    (root / "a.py").write_text(text := "value = 'a line of a source file'\n" * 200)
    with Binder(root) as built_in, Binder(root, RELEASED) as by_cat:
        contenders = {
            name: expecting(text, lambda binder=binder: binder.dispatch("read_repo_file", {"path": "a.py"}).stdout)
            for name, binder in (("jailbind", built_in), ("a policy's own cat", by_cat))
        }
        report("a read of 200 lines", interleave(contenders, 500, pause=0.005))


if __name__ == "__main__":
    run_parts(git_tools, read)
