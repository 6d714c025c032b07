"""The kept copy and drafts. Name parts to run only those. `trivial_test` downloads Django's source with pip."""

import itertools
import os
import shutil
import subprocess
import sys
import time

from bench_scale import succeeding, tree
from harness import expecting, interleave, report, run_parts

from jailbind import Binder

JAILBIND = [sys.executable, "-I", "-m", "jailbind"]


def commit(root):
    git = ["git", "-C", root, "-c", "user.name=bench", "-c", "user.email=bench@example.invalid", "-c", "gc.auto=0"]
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "All"]):
        subprocess.run([*git, *words], check=True)
    return root


def command(root, *words):
    return expecting(0, lambda: subprocess.run(words, cwd=root, capture_output=True).returncode)


def timed(title, call):
    began = time.perf_counter()
    call()
    print(f"\n{title}: {(time.perf_counter() - began) * 1000:.0f} ms", flush=True)


def django(base):
    """From the archive that DJANGO_SDIST names, if it is set."""
    if not (archive := os.environ.get("DJANGO_SDIST")):
        fetch = ["-m", "pip", "download", "-q", "--no-deps", "--no-binary", "django", "-d", base, "django==5.1.4"]
        subprocess.run(["uv", "run", "--no-project", "--with", "pip", "python", *fetch], check=True)
        archive = next(base.glob("*.tar.gz"))
    subprocess.run(["tar", "xzf", archive, "--no-same-owner", "-C", base], check=True)
    return next(base.glob("[Dd]jango-*/"))


def trivial_test(base):
    root = django(base)
    (root / "test_trivial.py").write_text("def test_nothing():\n    assert True\n")
    (root / ".gitignore").write_text("__pycache__\n")
    twin = shutil.copytree(commit(root), base / "twin", symlinks=True)
    policy = base / "policy.toml"
    argv = '["python", "-m", "pytest", "-q", "test_trivial.py"]'
    policy.write_text(
        'version = 1\nprofiles.tests = { extends = "python", workspace = "copy" }\n'
        f'tools.test = {{ id = 20, profile = "tests", argv = {argv} }}\n'
        'tools.write = { id = 21, builtin = "write" }\n'
    )
    os.environ["VIRTUAL_ENV"] = sys.prefix
    with Binder(root, policy) as binder, Binder(root, policy, draft="bench") as drafted:
        timed("the first call, which makes the copy", succeeding(binder, "test"))
        succeeding(drafted, "write", {"path": "AUTHORS", "content": "changed\n"})()
        bare = command(twin, sys.executable, "-m", "pytest", "-q", "test_trivial.py")
        contenders = {"no jail": bare, "jailbind": succeeding(binder, "test")}
        report("one trivial test in Django's 6,800 files", interleave(contenders, 25), "no jail")
        contenders = {"no jail": bare, "jailbind": succeeding(drafted, "test")}
        report("the same in a draft", interleave(contenders, 25), "no jail")
    contenders = {"no jail": bare, "jailbind call": command(root, *JAILBIND, "call", "--policy", policy, "test")}
    report("the same from a new process each time", interleave(contenders, 9), "no jail")


def drafts(base):
    files = int(os.environ.get("FILES", 100_000))
    root = commit(tree(base / "large", files))
    (root / "plain.txt").write_text("0\n")
    numbers = itertools.count()

    def editing(binder, path):
        return lambda: succeeding(binder, "write_repo_file", {"path": path, "content": f"{next(numbers)}\n"})()

    def calls(binder, path):
        search = succeeding(binder, "search_repo", {"pattern": "need+le"})
        return {
            "read an untouched file": succeeding(binder, "read_repo_file", {"path": "a.txt"}),
            "read an edited file": succeeding(binder, "read_repo_file", {"path": path}),
            "edit": editing(binder, path),
            "list": succeeding(binder, "list_repo_dir", {"path": "."}),
            "search": search,
            "edit, then search": lambda: (editing(binder, path)(), search()),
            "git_status": succeeding(binder, "git_status"),
        }

    with Binder(root, approver=lambda _: True) as plain, Binder(root, draft="bench") as drafted:
        editing(drafted, "p0/m0/d0/f0.py")()
        ours, theirs = calls(drafted, "p0/m0/d0/f0.py"), calls(plain, "plain.txt")
        timed("the first search in a draft, which makes the copy", ours["search"])
        for name in ours:
            rounds, burst = (9, 1) if "search" in name or "git" in name else (20, 10)
            times = interleave({"no draft": theirs[name], "draft": ours[name]}, rounds, burst=burst)
            report(f"{name}, in {files:,} files", times, "no draft")
    for words in (
        ["read_repo_file", "path=a.txt"],
        ["read_repo_file", "path=p0/m0/d0/f0.py"],
        ["list_repo_dir", "path=."],
        ["search_repo", "pattern=need+le"],
    ):
        contenders = {
            "no draft": command(root, *JAILBIND, "call", *words),
            "draft": command(root, *JAILBIND, "call", "--draft", "bench", *words),
        }
        report(f"from a new process each time: {' '.join(words)}", interleave(contenders, 7), "no draft")


if __name__ == "__main__":
    run_parts(trivial_test, drafts)
