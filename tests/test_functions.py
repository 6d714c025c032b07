import json
import sys
import textwrap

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
def clashing(data: dict):
    return data


def test_a_decorated_function_is_checked_like_a_policy(project):
    with pytest.raises(jailbind.PolicyError) as raised:
        project.binder(tools=[clashing])
    assert "duplicate id 1" in str(raised.value) and "args.data: must be a named" in str(raised.value)
    with pytest.raises(jailbind.PolicyError, match="top level"):
        project.binder(tools=[jailbind.tool(id=30, intent="x")(lambda: 1)])
    with pytest.raises(jailbind.PolicyError, match="decorate"):
        project.binder(tools=[len])
