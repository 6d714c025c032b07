"""The tutorial's commands run in order, and print what it shows."""

import re

from support import REPOSITORY

MARK = "== next command =="


def steps(page):
    """Each command, with the output that the page shows for it."""
    for language, block in re.findall(r"^```(sh|console)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
        if language == "sh":
            yield block, ""
        else:
            yield from (part.partition("\n")[::2] for part in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:])


def pattern(shown, home):
    lines = [r"(?:.*\n)*" if line == "..." else re.escape(f"{line}\n") for line in shown.splitlines()]
    return re.sub(r"0\\\.0\ds", r"[\\d.]+s", "".join(lines)).replace("/home/you", re.escape(str(home)))


def test_the_tutorial(project):
    tutorial = list(steps(REPOSITORY / "docs/tutorial.md"))
    script = f"\necho '{MARK}'\n".join(command for command, _ in tutorial)
    outputs = project.unjailed(["bash", "-c", f"exec 2>&1\n{script}"], input="").stdout.split(f"{MARK}\n")
    for (command, shown), output in zip(tutorial, outputs, strict=True):
        assert re.fullmatch(pattern(shown, project.root), output), f"{command}\n{output}"


def test_the_readmes_run_is_the_tutorials():
    shown = [step for step in steps(REPOSITORY / "README.md") if step[1]]
    assert len(shown) == 2 and set(shown) <= set(steps(REPOSITORY / "docs/tutorial.md"))
