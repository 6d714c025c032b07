"""Status, diff and search against the user's own git, on generated repositories."""

import os
import random
import re
import subprocess

import pytest

from jailbind.workspace.spelling import shown

NAMES = [
    *("a.txt", "b.py", "with space.md", "-dash", "caf\u00e9", "cafe\u0301.md", "\u8bf4\u660e", "st*r", "[x].c"),
    *('q"uote', "back\\slash", ":colon", "tab\there", "line\nfeed", os.fsdecode(b"latin\xe9"), "out.log", ".hidden"),
    *(".env", ".npmrc"),
]
FOLDERS = ["", "", "src/", "src/deep/", "\u6587\u6863/", "build/"]
WORDS = ["alpha", "beta 2024", "cr\u00e8me", "needle 17", "needle", "", "\tgamma", "[jailbind: x]"]
ENCODINGS = ["utf-8"] * 5 + ["utf-8-sig", "latin-1", "utf-16"]
SECRET = "hunter2"


def content(rng, name):
    ending = rng.choice(["\n", "\n", "\r\n"])
    lines = rng.choices(WORDS, k=rng.randrange(25)) + [f"needle 1 {SECRET}"] * name.endswith((".env", ".npmrc"))
    return (ending.join(lines) + rng.choice([ending, ending, ""])).encode(rng.choice(ENCODINGS))


def change(project, rng, count):
    for _ in range(count):
        name = rng.choice(FOLDERS) + rng.choice(NAMES)
        present = sorted(path for path in project.root.rglob("*") if path.is_file() and ".git" not in path.parts)
        plain = [path for path in present if path.name not in (".env", ".npmrc", ".gitignore", ".gitattributes")]
        step = rng.choice(["write"] * 3 + ["edit", "edit", "delete", "rename", "mode", "touch", "stage"])
        if step == "write" or not plain:
            project.write(name, content(rng, name))
        elif step == "edit":
            path = rng.choice(present)
            path.write_bytes(path.read_bytes() + b"#needle 42\n")
        elif step == "stage":
            project.git("add", "-A")
        elif step == "rename":
            (moved := project.root / f"{name}.moved".replace(".env", "env").replace(".npmrc", "rc")).parent.mkdir(
                parents=True, exist_ok=True
            )
            rng.choice(plain).rename(moved)
        else:
            act = {"delete": os.unlink, "mode": lambda p: p.chmod(0o755), "touch": lambda p: os.utime(p, (1e9, 1e9))}
            act[step](rng.choice(plain))


def git(project, *words, **options):
    command = ["git", "-c", "core.quotePath=false", *words]
    return subprocess.run(command, cwd=project.root, capture_output=True, **options).stdout


def text(output):
    return output.decode(errors="backslashreplace")


def sections(patch):
    return sorted(re.split(r"(?m)^(?=diff --git )", patch)[1:])


def check_status(project, call):
    records, lines = iter(os.fsdecode(git(project, "status", "--short", "--branch", "-z")).split("\0")[:-1]), []
    for record in records:
        lines.append(shown(f"{record[:3]}{next(records)} -> {record[3:]}" if record[0] == "R" else record))
    assert call("git_status").stdout.split("\n")[:-1] == lines


def check_diff(project, call, pages, revision):
    withheld = call("git_diff", revision=revision).withheld
    assert all(name.endswith((".env", ".npmrc")) for name in withheld)
    others = ["--", ".", *(f":(exclude,literal){name}" for name in withheld)]
    expected = git(project, "diff", revision, *others)
    untracked = git(project, "ls-files", "-z", "--others", "--exclude-standard", *others)
    if untracked and ".." not in revision:
        spare = {**os.environ, "GIT_INDEX_FILE": str(project.outside / f"index{len(os.listdir(project.outside))}")}
        git(project, "update-index", "--add", "-z", "--stdin", input=untracked, env=spare)
        expected += git(project, "diff", "--cached", git(project, "mktree", input=b"").strip(), env=spare)
    expected += b"".join(b"diff --git a/%s b/%s\n" % ((name.encode(),) * 2) for name in withheld)
    ours = "".join(pages("git_diff", revision=revision))
    assert sections(ours) == sections(text(expected)) and SECRET not in ours


def check_search(project, call):
    result = call("search_repo", pattern=r"needle \d+")
    output = b"".join(git(project, "grep", *more, "-z", "-nIP", r"needle \d+") for more in ([], ["--untracked"]))
    found = {
        (os.fsdecode(name), int(number), line) for name, number, line in re.findall(rb"([^\0]+)\0(\d+)\0(.*)\n", output)
    }
    expected = [f"{shown(name)}:{number}:{text(line)}" for name, number, line in found if name not in result.withheld]
    assert sorted(result.stdout.split("\n")[:-1]) == sorted(expected) and SECRET not in result.for_model()
    for name in sorted({name for name, _, _ in found}.difference(result.withheld))[:6]:
        assert "No such file" not in call("read_repo_file", path=shown(name)).for_model()


@pytest.mark.parametrize("seed", range(int(os.environ.get("JAILBIND_SEEDS", "2"))))
def test_the_tools_agree_with_the_users_git(project, call, commit, pages, home, seed):
    rng = random.Random(seed)
    project.write(
        home / ".gitconfig", f"[core]\nsafecrlf = false\nautocrlf = {rng.choice(['true', 'input', 'false'])}\n"
    )
    project.write(home / ".config/git/ignore", rng.choice(["", "*.md\n"]))
    commit({".gitattributes": rng.choice(["", "*.py text eol=crlf\n", "* text=auto\n"])})
    change(project, rng, 40)
    commit({".gitignore": rng.choice(["", "*.log\nbuild/\n", "deep\n.env\n"])})
    change(project, rng, 15)
    commit({})
    for _ in range(2):
        change(project, rng, 20)
        check_status(project, call)
        check_search(project, call)
        for revision in ("HEAD", rng.choice(["HEAD~1", "HEAD~1..HEAD"])):
            check_diff(project, call, pages, revision)
