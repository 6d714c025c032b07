"""What the size of a workspace costs: a new process's first call, and a call after a change."""

import os
import subprocess
import sys

from harness import expecting, interleave, report, run_parts

from jailbind import Binder

READ = "read_repo_file", {"path": "a.txt"}


def checkout(root, files):
    """Ten committed files a folder, with a secret in one folder of five hundred."""
    for number in range(files // 10):
        (folder := root / f"p{number % 20}" / f"m{number // 20 % 25}" / f"d{number}").mkdir(parents=True)
        for name in range(10):
            (folder / f"f{name}.py").write_text("value = 'the same text in every file'\n")
        if number % 500 == 0:
            (folder / ".env").write_text("KEY=1\n")
    (root / "a.txt").write_text("needle\n")
    (root / ".gitignore").write_text(".env\n")
    git = ["git", "-C", root, "-c", "user.name=bench", "-c", "user.email=bench@example.invalid", "-c", "gc.auto=0"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        subprocess.run([*git, *words], check=True)
    return root


def cold(base):
    roots = {f"{files:,} files": checkout(base / str(files), files) for files in (10, 100_000)}

    def command(root, words):
        argv = [sys.executable, "-m", "jailbind", *words]
        return expecting(0, lambda: subprocess.run(argv, cwd=root, input=b"", capture_output=True).returncode)

    for title, words in (
        ("a cold read", ["call", "read_repo_file", "path=a.txt"]),
        ("a cold tool that is granted the whole tree", ["exec", "--profile", "process", "--", "true"]),
    ):
        report(title, interleave({name: command(root, words) for name, root in roots.items()}, 15), "10 files")


def changes(base):
    roots = {f"{files:,} files": checkout(base / str(files), files) for files in (10, 300_000)}
    binders = {name: Binder(root) for name, root in roots.items()}

    def after_a_new_file(name, call):
        def run():
            (roots[name] / "p0/m0/d0" / os.urandom(4).hex()).touch()
            return call(binders[name]).ok

        return expecting(True, run)

    for title, call in (
        ("a read after a file was created", lambda binder: binder.dispatch(*READ)),
        ("a tool that is granted the whole tree, after the same", lambda binder: binder.execute("process", ["true"])),
    ):
        report(title, interleave({name: after_a_new_file(name, call) for name in roots}, 50, pause=0.01), "10 files")
    for binder in binders.values():
        binder.close()


if __name__ == "__main__":
    run_parts(cold, changes)
