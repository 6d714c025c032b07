"""Random edits by an agent and a person, against a plain model of what each view must then hold."""

import random

import pytest

POLICY = """
    [profiles.copy]
    extends = "process"
    workspace = "copy"
    [tools.write]
    id = 21
    builtin = "write"
    [tools.delete]
    id = 22
    builtin = "delete"
    [tools.move]
    id = 23
    builtin = "move"
"""
PATHS = [f"{folder}{name}" for folder in ("", "d/", "d/e/", "node/") for name in "abc"]
LITTER = "; echo litter | tee a d/b >/dev/null 2>&1; rm -rf node; mkdir -p d/x"


@pytest.mark.parametrize("seed", range(3))
def test_each_view_is_the_workspace_with_the_draft_over_it(project, seed):
    chance = random.Random(seed)
    real = dict.fromkeys(chance.sample(PATHS, 6), "0")
    for path in real:
        project.write(path, "0")
    # For each path that the agent has changed: what the workspace had then, and what the draft has now.
    drafted = {}
    # Each stands for a process of its own: they share nothing but files.
    binders = [project.binder(POLICY, draft="fix") for _ in range(2)]
    plain = project.binder(POLICY)

    def seen():
        return {path: text for path, text in (real | {p: now for p, (_, now) in drafted.items()}).items() if text}

    def note(path, text):
        drafted[path] = (drafted[path][0] if path in drafted else real.get(path), text)
        if drafted[path][0] == text:
            del drafted[path]

    for _ in range(60):
        path, to, text = *chance.sample(PATHS, 2), str(chance.randrange(3))
        binder, before = chance.choice(binders), seen()
        match chance.choice(["write", "write", "delete", "move", "save", "save", "remove"]):
            case "write":
                assert binder.dispatch("write", {"path": path, "content": text}).ok
                note(path, text)
            case "delete":
                assert binder.dispatch("delete", {"path": path}).ok == (path in before)
                note(path, None) if path in before else None
            case "move" if path in before and to not in before:
                assert binder.dispatch("move", {"path": path, "to": to}).ok
                note(path, None)
                note(to, before[path])
            case "save":
                project.write(path, real.setdefault(path, text) and text)
                real[path] = text
            case "remove" if real.pop(path, None):
                (project.root / path).unlink()
        looker, profile = chance.choice([*binders, plain]), chance.choice(["process", "copy"])
        output = looker.execute(profile, ["sh", "-c", "grep -r ." + LITTER]).stdout
        assert dict(line.split(":") for line in output.splitlines()) == (real if looker is plain else seen())
    assert {change.path for change in binders[0].draft.changes() if change.path in PATHS} == set(drafted)
