import json
import sys
import textwrap
import types

import pytest

import jailbind

TOOLS = """
    import os

    calls = []

    def count(word, times=1):
        calls.append(word)
        print("noise")
        return {"word": word * times, "calls": len(calls), "pid": os.getpid()}

    def peek(name):
        return open(name).read()
"""
POLICY = """
    [tools.count]
    id = 1
    profile = "python"
    function = "pkg.tools:count"
    args = { word = { type = "string" }, times = { type = "integer", optional = true } }

    [tools.peek]
    id = 2
    profile = "python"
    function = "pkg.tools:peek"
    args = { name = { type = "string" } }
"""


@pytest.fixture
def binder(project):
    project.write("pkg/tools.py", TOOLS)
    return project.binder(POLICY)


def test_a_function_runs_in_the_jail_with_no_state_between_calls(binder):
    first, second = (binder.dispatch("count", {"word": "-é", "times": "2"}) for _ in range(2))
    one, two = json.loads(first.stdout), json.loads(second.stdout)
    assert (one["word"], one["calls"], two["calls"], first.stderr) == ("-é-é", 1, 1, "noise\n")
    assert one["pid"] != two["pid"]
    assert "pkg.tools" not in sys.modules


def test_a_function_is_confined(project, binder):
    (project.outside / "note").write_text("outside")
    project.write("note", "inside")
    assert binder.dispatch("peek", {"name": "note"}).stdout == '"inside"\n'
    control = project.unjailed([sys.executable, "-B", "-c", "import pkg.tools as t; print(t.peek('../outside/note'))"])
    assert control.stdout == "outside\n"
    denied = binder.dispatch("peek", {"name": "../outside/note"})
    assert denied.exit_code == 1 and "PermissionError" in denied.stderr


def test_a_script_outside_the_workspace_can_decorate_its_functions(project):
    project.write("a.txt", "one two")
    script = project.outside / "agent.py"
    script.write_text(
        textwrap.dedent('''
        from pathlib import Path
        from typing import Annotated, Literal
        import jailbind

        @jailbind.tool(id=20)
        async def words(path: Path, scale: Annotated[float, {"max": 9}] = 1, case: Literal["upper"] | None = None):
            """Count words."""
            return [len(path.read_text().split()) * scale, case]

        if __name__ == "__main__":
            with jailbind.Binder(tools=[words]) as binder:
                print(binder.tools[-1].description)
                for args in ({"scale": "1.5"}, {"case": "upper"}, {"scale": 10}, {"path": "../outside/agent.py"}):
                    print(binder.dispatch("words", {"path": "a.txt", **args}).for_model().strip())
        ''')
    )
    done = project.unjailed([sys.executable, script])
    assert done.stdout.splitlines() == [
        "Count words.",
        "[3.0, null]",
        '[2, "upper"]',
        "refused: invalid_arguments: scale must be at most 9",
        "refused: path_not_allowed: path must lie within the workspace",
    ], done.stderr


@jailbind.tool(id=1)
def clashing(data: bytes):
    return data


def test_a_decorated_function_is_checked_like_a_policy(project):
    with pytest.raises(jailbind.PolicyError) as raised:
        project.binder(tools=[clashing])
    assert "duplicate id 1" in str(raised.value) and "args.data: must be a named" in str(raised.value)
    with pytest.raises(jailbind.PolicyError, match="top level"):
        project.binder(tools=[jailbind.tool(id=30, intent="x")(lambda: 1)])
    with pytest.raises(jailbind.PolicyError, match="decorate"):
        project.binder(tools=[len])
    with pytest.raises(jailbind.PolicyError, match="is a method"):
        project.binder(tools=[types.MethodType(clashing, b"")])


def run_script(project, text, folder=None):
    script = (folder or project.outside) / "agent.py"
    script.write_text(textwrap.dedent(text))
    done = project.unjailed([sys.executable, "-B", script])
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_classes_and_enums_pass_in_and_out(project):
    lines = run_script(
        project,
        """
        import dataclasses, enum, jailbind, pydantic

        class Colour(enum.Enum):
            RED = "red"

        @dataclasses.dataclass
        class Point:
            x: int
            colour: Colour = Colour.RED

        class Label(pydantic.BaseModel):
            text: str
            colour: Colour

        @jailbind.tool(id=20)
        def draw(points: list[Point], label: Label, colour: Colour, extra: dict):
            assert points[0].colour is label.colour is colour
            return [points, label, colour, extra]

        if __name__ == "__main__":
            good = {"points": [{"x": 1}], "label": {"text": "t", "colour": "red"}, "colour": "red", "extra": {"a": [1]}}
            with jailbind.Binder(tools=[draw]) as binder:
                for args in ({}, {"points": [{"x": "1"}]}, {"label": {"text": "t", "colour": "blue"}}):
                    print(binder.dispatch("draw", good | args).for_model().strip())
        """,
    )
    assert json.loads(lines[0]) == [[{"x": 1, "colour": "red"}], {"text": "t", "colour": "red"}, "red", {"a": [1]}]
    assert lines[1].startswith("refused: invalid_arguments: points does not fit its schema at $.x")
    assert lines[2].startswith("refused: invalid_arguments: label does not fit its schema at $.colour")


@pytest.mark.parametrize("name", ["json", "csv", "msvcrt"])
def test_a_module_in_the_workspace_takes_no_part_in_a_function_tool(project, name):
    project.write(f"{name}.py", "print('planted'); raise SystemExit")
    project.write("helper.py", "value = 7")
    project.write("tool.py", "import csv, subprocess, helper\ndef f():\n    return helper.value")
    assert project.unjailed([sys.executable, "-SBc", "import json, tool"]).stdout == "planted\n"
    result = project.binder('tools.f = { id = 1, profile = "python", function = "tool:f" }').dispatch("f")
    assert (result.stdout, result.stderr) == ("7\n", "")


def test_jailbind_imports_nothing_from_beside_a_script_and_the_script_still_can(project):
    marker = project.outside / "imported"
    for name in ("difflib", "hashlib", "json", "cattrs", "tomllib", "msgspec", "_winapi", "nt"):
        project.write(f"{name}.py", f"open({str(marker)!r}, 'w').close()")
    project.write("mine.py", "value = 7")
    script = """
        from jailbind import Binder

        def approve(pin):
            import mine
            return mine.value == 7

        with Binder(".", approver=approve) as binder:
            print(binder.dispatch("write_repo_file", {"path": "a", "content": "a"}).ok)
        """
    assert run_script(project, script, project.root) == ["True"]
    assert not marker.exists()
    run_script(project, "import jailbind, difflib", project.root)
    assert marker.exists()
