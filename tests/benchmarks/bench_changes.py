"""Writes, and the review of a draft, beside git and a bare write that is as durable."""

import itertools
import os
import subprocess
import sys

from harness import interleave, report, run_parts

from jailbind import Binder, Drafts

OPEN = 'version = 1\ntools.write = { id = 4, builtin = "write", gate = "open" }\n'


def source(number, lines):
    return "".join(f"value_{number}_{line} = compute({line}, 'some ordinary text')\n" for line in range(lines))


def write(base):
    (root := base / "work").mkdir()
    (policy := base / "open.toml").write_text(OPEN)
    turns = itertools.count()
    for title, lines, rounds in (("1 KB", 20, 200), ("10 MB", 200_000, 10)):
        text = source(0, lines)

        def bare(text=text):
            with open(root / "partial", "w") as file:
                file.write(f"{next(turns)}\n{text}")
                file.flush()
                os.fsync(file.fileno())
            os.replace(root / "partial", root / "bare")

        def through(binder, intent, path, text=text):
            def call():
                assert binder.dispatch(intent, {"path": path, "content": f"{next(turns)}\n{text}"}).ok

            return call

        with (
            Binder(root, policy) as unasked,
            Binder(root, approver=lambda pin: True) as pinned,
            Binder(root, draft="bench") as drafted,
        ):
            contenders = {
                "jailbind": through(unasked, "write", f"open{lines}"),
                "jailbind, with a pin": through(pinned, "write_repo_file", f"pinned{lines}"),
                "jailbind, into a draft": through(drafted, "write_repo_file", f"drafted{lines}"),
                "write, fsync and rename": bare,
            }
            report(f"Replacing a file of {title}", interleave(contenders, rounds))


def review(base):
    for count, rounds in ((5, 20), (500, 5)):
        (root := base / f"work{count}").mkdir()

        def run(*words, root=root):
            return subprocess.run(words, cwd=root, check=True, capture_output=True).stdout

        for number in range(2000):
            (root / f"d{number % 40}").mkdir(exist_ok=True)
            (root / f"d{number % 40}/f{number}.py").write_text(source(number, 200))
        run("git", "init", "-q"), run("git", "add", ".")
        with Binder(root, draft="bench") as binder:
            for number in range(count):
                args = {"path": f"d{number % 40}/f{number}.py", "old": "compute(77,", "new": "recompute(77,"}
                assert binder.dispatch("edit_repo_file", args).ok
            drafts, patch = Drafts(binder), base / "patch"
            patch.write_bytes(drafts.review("bench").export())
            shows = {
                "jailbind": lambda drafts=drafts: drafts.review("bench").lines(),
                "jailbind draft show, cold": lambda: run(
                    sys.executable, "-I", "-m", "jailbind", "draft", "show", "bench"
                ),
            }
            report(f"Showing a draft of {count} files", interleave(shows, rounds))
            applies = {
                "jailbind": lambda drafts=drafts: (drafts.review("bench").apply(), drafts.undo("bench")),
                "git apply, without fsync": lambda patch=patch: (
                    run("git", "apply", patch),
                    run("git", "apply", "-R", patch),
                ),
            }
            report(f"Applying and undoing a draft of {count} files", interleave(applies, rounds))


if __name__ == "__main__":
    run_parts(write, review)
