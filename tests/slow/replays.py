"""Real upstream changes, replayed through MCP in a draft: failing test, edits, passing test, one pin.

Each is the whole difference between two releases. Only fetching them uses the network: the server and the packages'
tests run in a network namespace of their own.
"""

import difflib
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from support import JAILBIND

from jailbind import assert_receipts

CHANGES = {
    # Its edits go as `edit_repo_file` calls, as one unified diff, or as one `*** Begin Patch`.
    "click": ("pypi", "8.1.2", "8.1.3", "edits"),
    "more-itertools": ("pypi", "10.0.0", "10.1.0", "envelope"),
    "cachetools": ("pypi", "5.3.3", "5.4.0", "diff"),
    "minimist": ("npm", "1.2.5", "1.2.6", "edits"),
}
# What packaging adds, and the authors' repository does not hold.
GENERATED = ("PKG-INFO", "*.egg-info")

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def run(*words, cwd=None):
    subprocess.run([str(word) for word in words], cwd=cwd, check=True)


def fetch(registry, name, version, folder):
    folder.mkdir()
    if registry == "npm":
        run("npm", "pack", "-s", f"{name}@{version}", cwd=folder)
    else:
        run(
            sys.executable,
            "-m",
            "pip",
            "-q",
            "download",
            "--no-deps",
            "--no-binary",
            name,
            f"{name}=={version}",
            cwd=folder,
        )
    with tarfile.open(next(folder.iterdir())) as archive:
        archive.extractall(folder / "unpacked", filter="data")
    return shutil.copytree(
        next((folder / "unpacked").iterdir()), folder / "tree", ignore=shutil.ignore_patterns(*GENERATED)
    )


def install(registry, root):
    if registry == "npm":
        run("npm", "install", "-s", "--prefix", root.parent / "tools", "tape@5")
        shutil.move(root.parent / "tools/node_modules", root)
        return
    run(sys.executable, "-m", "venv", "--without-pip", root / ".venv")
    run(
        sys.executable,
        "-m",
        "pip",
        "-q",
        "--python",
        root / ".venv/bin/python",
        "install",
        "pytest==7.4.4",
    )
    (site,) = root.glob(".venv/lib/*/site-packages")
    (site / "project.pth").write_text(f"{root / 'src' if (root / 'src').is_dir() else root}\n")


def files(root):
    found = {str(path.relative_to(root)): path for path in root.rglob("*") if path.is_file()}
    return {
        name: path.read_bytes()
        for name, path in found.items()
        if not name.startswith((".git/", ".venv/", "node_modules/"))
    }


def calls(form, old, new, paths):
    texts = {
        path: [side[path].decode().splitlines(True) for side in (old, new)]
        for path in paths
        if path in old and path in new
    }
    for path in sorted({*paths} - texts.keys()):
        yield (
            ("write_repo_file", {"path": path, "content": new[path].decode()})
            if path in new
            else ("delete_repo_file", {"path": path})
        )
    diffs = {path: [*difflib.unified_diff(*lines, f"a/{path}", f"b/{path}", n=5)] for path, lines in texts.items()}
    if form == "diff":
        yield "patch_repo", {"patch": "".join(line for lines in diffs.values() for line in lines)}
    elif form == "envelope":
        bodies = {
            path: "".join("@@\n" if line[0] == "@" else line for line in lines[2:]) for path, lines in diffs.items()
        }
        sections = "".join(f"*** Update File: {path}\n{body}" for path, body in bodies.items())
        yield "patch_repo", {"patch": f"*** Begin Patch\n{sections}*** End Patch"}
    else:
        for path, (before, after) in texts.items():
            for hunk in difflib.SequenceMatcher(None, before, after).get_grouped_opcodes(5):
                went, came = before[hunk[0][1] : hunk[-1][2]], after[hunk[0][3] : hunk[-1][4]]
                yield "edit_repo_file", {"path": path, "old": "".join(went), "new": "".join(came)}


@pytest.mark.parametrize("name", CHANGES)
async def test_an_upstream_change_takes_one_pin_and_ends_as_upstream_has_it(project, monkeypatch, name):
    registry, *versions, form = CHANGES[name]
    first, second = (fetch(registry, name, version, project.base / version) for version in versions)
    old, new = files(first), files(second)
    changed = sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path))
    tests = [path for path in changed if Path(path).parts[0] in ("test", "tests")]
    assert tests and len(changed) > 2

    shutil.copytree(first, project.root, dirs_exist_ok=True)
    project.git("init", "-q"), project.git("add", "."), project.git("commit", "-qm", versions[0])
    install(registry, project.root)
    monkeypatch.delenv("VIRTUAL_ENV")
    policy = []
    if registry == "npm":
        policy = ["--policy", str(project.policy("""
            profiles.tests = { extends = "node", workspace = "copy" }
            tools.edit_repo_file = { id = 10, builtin = "edit" }
            [tools.run_unit_tests]
            id = 3
            profile = "tests"
            argv = ["node", "node_modules/tape/bin/tape", "{selector}"]
            args.selector = {}
        """))]  # fmt: skip
    options = [*policy, "--receipts", str(project.log)]
    words = ["--net", "--map-current-user", *JAILBIND, "mcp", "--draft", "fix", *options]
    offline = StdioServerParameters(
        command="unshare",
        args=words[: 1 if os.geteuid() == 0 else 2] + words[2:],
        cwd=project.root,
        env=dict(os.environ),
    )

    async with Client(offline) as client:
        for paths, passes in ((tests, False), ([path for path in changed if path not in tests], True)):
            for call in calls(form, old, new, paths):
                assert not (result := await client.call_tool(*call)).is_error, result
            result = await client.call_tool("run_unit_tests", {"selector": tests[-1]})
            assert result.is_error != passes and "refused" not in result.content[0].text, result.content[0].text

    assert files(project.root) == old and project.cli("approve").stdout == "No pin waits.\n"
    assert_receipts(project.log, fail_on_mutation=True)
    applied = json.loads(project.cli("draft", "apply", "fix", "--yes", "--json", *options).stdout)
    assert applied["tests_passed"] and files(project.root) == new
    assert len([line for line in project.receipts() if line.get("pin")]) == 1
    print(
        name,
        len(changed),
        "files:",
        *(f"{key} {sum(file[key] for file in applied['files'])}" for key in ("added", "removed")),
    )
