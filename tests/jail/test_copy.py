"""The disposable copy, and the build output that is kept from it."""

import os
import shutil
import venv

import pytest
from support import SITE_PACKAGES

from jailbind.errors import PolicyError
from jailbind.fs import snapshots
from jailbind.workspace.views.making import LARGEST_COPIED

COPY = 'extends = "process"\nworkspace = "copy"\n'
KEEPING = f'{COPY}cache = true\nkeep = ["*.o", "out"]\n'


def shell(project, script, profile=COPY, **options):
    result = project.jailed(["sh", "-ec", script], profile, **options)
    assert result.ok, (result.detail, result.stderr)
    return result.stdout


def test_the_tool_changes_its_copy_and_nothing_else(project):
    project.write("src/a.txt", "old\n").chmod(0o750)
    project.write(".env", "hunter2")
    project.write(".env.example")
    (project.root / "alias").symlink_to(project.root / ".env")
    before = snapshots.snapshot([str(project.root)], settle=True)
    script = "stat -c %a src/a.txt; sed -i s/old/new/ src/a.txt; cat src/a.txt; ls -A; cat alias || pwd >&2"
    result = project.jailed(["sh", "-ec", script], COPY)
    assert result.stdout == "750\nnew\n.env.example\nalias\nsrc\n"
    assert "No such file" in result.stderr and result.stderr.endswith(f"/tree{project.root}\n")
    assert "denied" in project.jailed(["touch", project.root / "src/a.txt", project.root / "b"], COPY).stderr
    assert snapshots.snapshot([str(project.root)]) == before


def test_a_script_of_the_project_runs_from_the_copy(project):
    project.write("run.sh", '#!/bin/sh\ntouch "$(dirname "$0")/made" && echo made').chmod(0o755)
    assert project.jailed(["./run.sh"], 'extends = "python"\nworkspace = "copy"').stdout == "made\n"


def test_links_lead_where_they_did(project):
    project.write("a.txt", "a")
    (project.outside / "b.txt").write_text("b")
    (project.root / "absolute").symlink_to(project.root / "a.txt")
    (project.root / "leaving").symlink_to("../outside/b.txt")
    assert shell(project, "echo c >>absolute; cat a.txt leaving", f'{COPY}read = ["{project.outside}"]') == "ac\nb"


def test_bulk_is_linked_and_caches_are_left_out(project):
    linked = [".git/HEAD", "env/pyvenv.cfg", "vendor/modules.txt", "data/x"]
    for name in (*linked, "__pycache__/a.pyc", "target/CACHEDIR.TAG", "src/vendor/a"):
        project.write(name)
    with project.write("large.bin").open("wb") as file:
        file.truncate(LARGEST_COPIED * 64)
    script = "find . -mindepth 1 ! -name large.bin -printf '%y %P\\n' | sort; du -sk . | cut -f1; wc -c <large.bin"
    *entries, used, size = shell(project, script, f'{COPY}link = ["/data"]').splitlines()
    assert entries == [
        *("d env", "d src", "d src/vendor", "d vendor", "f src/vendor/a"),
        *("l .git", "l data", "l env/pyvenv.cfg", "l vendor/modules.txt"),
    ]
    assert int(used) < 100 and int(size) == LARGEST_COPIED * 64


def test_a_cache_tag_leaves_out_neither_environments_nor_what_is_committed(project):
    for name in ("fixtures/CACHEDIR.TAG", "fixtures/a", "vendor/modules.txt"):
        project.write(name)
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        project.git(*words)
    for name in (".tox/CACHEDIR.TAG", ".tox/py/pyvenv.cfg", ".venv/CACHEDIR.TAG", ".venv/pyvenv.cfg"):
        project.write(name)
    for folder in (".tox", ".venv"):
        project.write(f"{folder}/.gitignore", "*")
    assert shell(project, "cat fixtures/a .tox/py/pyvenv.cfg .venv/pyvenv.cfg; git status --short 2>&1") == ""


@pytest.mark.parametrize("layout", ["plain", "worktree"])
def test_git_sees_the_copy_as_its_work_tree(project, layout):
    project.write("a.txt", "a\n")
    project.git("init", "-q")
    project.git("add", ".")
    project.git("commit", "-qm", "first")
    if layout == "worktree":
        project.git("worktree", "add", "-q", str(project.base / "other"))
        project.root = project.base / "other"
        project.write(".git", "gitdir: ../work/.git/worktrees/other\n")
    script = "git status --short; echo b >>a.txt; git status --short; git commit -qam second; git log --format=%s"
    for _ in range(2):
        assert shell(project, script) == " M a.txt\nsecond\nfirst\n"
    assert (project.git("status", "--short"), project.git("log", "--format=%s")) == ("", "first\n")


def test_git_finds_a_monorepos_tags_from_a_subfolder(project):
    for name, text in {".gitignore": "*.log\n", "other/b": "b", "lib/own/a": "a"}.items():
        project.write(name, text)
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"], ["tag", "-am", "one", "v1"]):
        project.git(*words)
    project.root /= "lib/own"
    script = "touch x.log; git status --short; git describe --dirty; touch c; git add c; git commit -qm c; git tag v2"
    for _ in range(2):
        result = project.jailed(["sh", "-ec", script + "; git tag; ! touch ../../x 2>/dev/null"], COPY)
        assert (result.stdout, result.stderr, result.exit_code) == ("v1\nv1\nv2\n", "", 0)
    assert project.git("tag") == "v1\n"


FINDER = """
import importlib.util, sys
MAPPING = {"own": %r}
NAMESPACES = {}
class Finder:
    def find_spec(name, *_):
        if name in MAPPING:
            return importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py")
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("style", ["path", "finder"])
def test_an_editable_install_is_imported_from_the_copy(project, style):
    venv.create(project.root / ".venv", symlinks=True)
    package = project.write("src/own/__init__.py").parent
    project.write(f"{SITE_PACKAGES}/__editable___own_finder.py", FINDER % str(package))
    project.write(
        f"{SITE_PACKAGES}/__editable__.own.pth",
        str(package.parent) if style == "path" else "import __editable___own_finder",
    )
    project.write("extra/sitecustomize.py", "print('theirs')")
    code = "import os, own, sys; print(os.path.relpath(own.__file__), sys.prefix)"
    profile = 'extends = "python"\nworkspace = "copy"\nenv = { PYTHONPATH = "extra" }'
    result = project.jailed(["python", "-c", code], profile)
    assert (result.stdout, result.stderr) == (f"theirs\nsrc/own/__init__.py {project.root}/.venv\n", "")


@pytest.mark.skipif(not shutil.which("node"), reason="not installed: node")
def test_a_monorepos_packages_resolve_to_the_copy(project):
    project.write("node_modules/dep/index.js", "module.exports = 'dep'")
    project.write("node_modules/.cache/old")
    project.write("packages/a/index.js", "#!/usr/bin/env node\nconsole.log(require('dep'), __dirname)").chmod(0o755)
    for link, target in (("@own/a", "../../packages/a"), (".bin/a", "../@own/a/index.js")):
        (project.root / "node_modules" / link).parent.mkdir()
        (project.root / "node_modules" / link).symlink_to(target)
    profile = 'extends = "node"\nworkspace = "copy"'
    result = project.jailed(["a"], profile)
    assert result.stdout == f"dep {project.receipts()[0]['cwd']}/packages/a\n"
    tamper = "cd node_modules; mkdir .cache; touch .cache/new stray; ! touch dep/x; rm dep @own/a; ln -s /etc dep"
    shell(project, tamper, profile)
    assert shell(project, "ls -A node_modules node_modules/.cache; a", profile) == (
        f"node_modules:\n.bin\n.cache\n@own\ndep\n\nnode_modules/.cache:\nnew\n{result.stdout}"
    )


def test_only_what_the_tool_made_and_the_profile_names_is_kept(project):
    project.write("src/theirs.o", "theirs")
    shell(project, "mkdir out; echo made | tee src/a.o src/theirs.o src/b.o out/x notes.txt", KEEPING)
    project.write("src/b.o", "since")
    listing = "grep -r . | sort"
    assert shell(project, listing, KEEPING) == "out/x:made\nsrc/a.o:made\nsrc/b.o:since\nsrc/theirs.o:theirs\n"
    shutil.rmtree(project.root / "src")
    assert shell(project, listing, KEEPING) == "out/x:made\n"
    assert shell(project, listing, COPY) == ""


def test_a_build_that_was_cut_short_is_not_kept(project):
    result = project.jailed(["sh", "-c", "touch half.o; echo begun; kill -9 $$"], KEEPING)
    assert (result.outcome, result.stdout) == ("signaled", "begun\n")
    assert shell(project, "ls", KEEPING) == ""


def test_a_build_folder_that_names_the_real_workspace_is_made_afresh(project):
    project.write("out/CMakeCache.txt")
    assert shell(project, "ls; mkdir out; touch out/own", KEEPING) == ""
    assert shell(project, "ls out", KEEPING) == "own\n"
    assert shell(project, "ls out") == "CMakeCache.txt\n"


def test_links_left_in_the_copy_move_nothing_of_the_hosts(project):
    project.write("src/a.c")
    victim = project.outside / "victim.o"
    victim.write_text("mine")
    shell(project, f"rm -r src; ln -s {project.outside} src; ln -s {project.outside} out", KEEPING)
    assert shell(project, "ls src; ! cat out/victim.o", KEEPING) == "a.c\n"
    assert os.listdir(project.outside) == ["victim.o"]


@pytest.mark.parametrize(
    ("profile", "words"),
    [
        (f'{COPY}keep = ["*.o"]', "set cache = true"),
        ('extends = "python"\nlink = ["data"]', 'set workspace = "copy"'),
        (f'{COPY}link = ["../data"]', "would match nothing"),
    ],
)
def test_a_key_that_would_do_nothing_is_an_error(project, profile, words):
    with pytest.raises(PolicyError, match=words):
        project.jailed(["true"], profile)
