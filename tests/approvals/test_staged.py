import json
import os

import pytest

from jailbind import assert_receipts
from jailbind.approvals.preview import preview
from jailbind.approvals.store import Pins

FORMAT = "sed -i s/old/new/ a.txt same.txt; rm gone.txt; mkdir -p gen; date +%N > gen/out; chmod +x run.sh; echo done"


@pytest.fixture
def tool(project):
    for name, content in {"a.txt": "old\n", "same.txt": "same\n", "gone.txt": "x\n", "run.sh": "true\n"}.items():
        project.write(name, content)

    def binder(script=FORMAT, keys="", grants="", **options):
        policy = f"""
            [profiles.copy]
            extends = "process"
            workspace = "copy"
            {grants}
            [tools.format]
            id = 1
            profile = "copy"
            argv = ["sh", "-c", {json.dumps(script)}]
            mutating = true
            {keys}
        """
        return project.binder(policy, **options)

    return binder


def contents(project):
    return {str(path.relative_to(project.root)): path.read_text() for path in project.root.rglob("*") if path.is_file()}


def test_exactly_the_pinned_diff_is_applied(project, tool):
    binder, before = tool(), contents(project)
    staged = binder.dispatch("format")
    assert (staged.error, staged.outcome, staged.stdout) == ("approval_required", "exited", "done\n")
    assert contents(project) == before and not any(staged.receipt["changed"].values())
    pin = Pins().find(staged.approval)
    shown = [text for text, _ in preview(pin)]
    assert {"modify a.txt", "-old", "+new", "delete gone.txt", "modify run.sh (mode 755)"} <= set(shown)
    Pins().approve(pin)
    applied = binder.dispatch("format")
    assert applied.ok
    assert applied.receipt["changed"] == {
        "created": ["gen/out"],
        "modified": ["a.txt", "run.sh"],
        "deleted": ["gone.txt"],
    }
    # The generator gives another output each time, so it cannot have run again.
    assert "+" + contents(project)["gen/out"].strip() in shown
    assert contents(project)["a.txt"] == "new\n" and os.access(project.root / "run.sh", os.X_OK)
    assert_receipts(project.log)


def test_a_diff_is_not_applied_over_newer_work(project, tool):
    binder = tool()
    first = binder.dispatch("format").approval
    Pins().approve(Pins().find(first))
    project.write("gone.txt", "a person's work\n")
    before, again = contents(project), binder.dispatch("format")
    assert again.error == "approval_required" and again.approval != first
    assert contents(project) == before


def test_an_edit_while_the_tool_runs_is_not_overwritten(project, tool):
    binder = tool("echo go; sleep 1; echo new > a.txt", 'gate = "open"')
    result = binder.dispatch("format", on_output=lambda *_: project.write("a.txt", "a person's work\n"))
    assert "changed by another" in result.detail and contents(project)["a.txt"] == "a person's work\n"


@pytest.mark.parametrize("how", [{"keys": 'gate = "open"'}, {"approver": lambda _: True}])
def test_an_approver_or_an_open_gate_applies_at_once(project, tool, how):
    result = tool(**how).dispatch("format")
    assert (result.ok, result.stdout, contents(project)["a.txt"]) == (True, "done\n", "new\n")
    assert_receipts(project.log)


@pytest.mark.parametrize(
    "script", ["echo x > .env", "echo x > jailbind.toml", "ln -s /etc b", "mkdir -p s/.git; date >s/.git/x"]
)
def test_a_diff_that_a_write_could_not_make_is_refused_whole(project, tool, script):
    binder, before = tool(f"echo new > a.txt; {script}", 'gate = "open"'), contents(project)
    assert binder.dispatch("format").error == "path_not_allowed"
    assert contents(project) == before


@pytest.mark.parametrize("script", ["exit 1", "touch a.txt", "mkdir __pycache__; date >__pycache__/x"])
def test_no_change_asks_for_nothing(project, tool, script):
    result = tool(script).dispatch("format")
    assert (result.error, result.outcome, Pins().waiting(), contents(project)["a.txt"]) == (None, "exited", [], "old\n")


def test_a_tool_that_reaches_beyond_its_copy_is_pinned_before_it_runs(project, tool):
    result = tool(f"touch {project.outside}/x", grants=f'write = ["{project.outside}"]').dispatch("format")
    assert (result.error, result.outcome, os.listdir(project.outside)) == ("approval_required", None, [])


@pytest.mark.parametrize("folder", ["build", "scripts"])
def test_a_file_that_is_moved_among_build_output_is_not_lost(project, tool, folder):
    script = f"mkdir {folder}; sed s/old/new/ a.txt > {folder}/b; chmod +x {folder}/b"
    options = {"keys": 'gate = "open"', "grants": 'cache = true\nkeep = ["build", "@executables"]'}
    assert tool(script + "; rm a.txt", **options).dispatch("format").ok
    assert (contents(project)[f"{folder}/b"], "a.txt" in contents(project)) == ("new\n", False)


def test_new_and_removed_folders_are_kept(project, tool):
    project.write("old/deep/file")
    (project.root / "hollow").mkdir()
    assert tool("rm -r old hollow; mkdir -p new/empty", 'gate = "open"').dispatch("format").ok
    folders = [str(path.relative_to(project.root)) for path in sorted(project.root.rglob("*")) if path.is_dir()]
    assert folders == ["new", "new/empty"]


@pytest.mark.parametrize("megabytes", [10, 200])
def test_a_large_file_is_moved_without_its_content(project, tool, megabytes):
    with project.write("large.bin", "start").open("ab") as file:
        file.truncate(megabytes << 20)
    inode, pins = (project.root / "large.bin").stat().st_ino, []
    assert tool("mkdir data; mv large.bin data/", approver=lambda pin: pins.append(pin) or True).dispatch("format").ok
    assert (project.root / "data/large.bin").stat().st_ino == inode and not (project.root / "large.bin").exists()
    assert [change.content for change in pins[0].changes] == [None, None]


def test_the_changes_of_a_tool_that_exits_1_are_kept(project, tool):
    result = tool("echo new > a.txt; echo Fixed; exit 1", approver=lambda _: True).dispatch("format")
    assert (result.exit_code, result.stdout, contents(project)["a.txt"]) == (1, "Fixed\n", "new\n")


def test_files_that_change_places_or_kind_end_as_the_tool_left_them(project, tool):
    project.write("dir/x", "x1\n")
    script = "mv a.txt t; mv same.txt a.txt; mv t same.txt; mv dir/x y; rmdir dir; mv y dir; rm run.sh; mkdir run.sh"
    assert tool(script + "; mv gone.txt run.sh/", 'gate = "open"').dispatch("format").ok
    assert contents(project) == {"a.txt": "same\n", "same.txt": "old\n", "dir": "x1\n", "run.sh/gone.txt": "x\n"}


def test_output_kept_from_an_earlier_call_is_no_change(project, tool):
    options = {"keys": 'gate = "open"', "grants": 'cache = true\nkeep = ["build"]'}
    binder = tool("if [ -d build ]; then rm a.txt; else mkdir build; date >build/x; fi", **options)
    assert binder.dispatch("format").ok and binder.dispatch("format").ok
    assert sorted(contents(project)) == ["gone.txt", "run.sh", "same.txt"]


@pytest.mark.parametrize("draft", [None, "fix"])
def test_a_folders_mode_is_part_of_the_change(project, tool, draft):
    project.write("old/file")
    binder = tool("chmod 750 old; mkdir -m 700 new; echo x >new/file; mkdir plain", 'gate = "open"', draft=draft)
    assert binder.dispatch("format").ok
    assert binder.execute("copy", ["stat", "-c%a", "old", "new", "plain"]).stdout == "750\n700\n755\n"
    assert (project.root / "old").stat().st_mode & 0o777 == (0o755 if draft else 0o750)
