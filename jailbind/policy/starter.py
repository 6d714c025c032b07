"""The default policy, with the commands that suit a project: what `jailbind init` writes, and the embedded one.

The commands are the toolchains' own recipes. No text of the project's reaches the policy, which is trusted.
"""

import os
import re
from collections.abc import Sequence
from typing import Any

from jailbind.fs.remembered import remembered
from jailbind.policy import sources
from jailbind.toolchains.definitions import Recipe, shipped
from jailbind.toolchains.recognise import Project, Suite

Table = dict[str, Any]
KINDS = tuple(dict.fromkeys(Suite(definition).kind for definition in shipped().values() if definition.markers))
_TESTS_ID, _INSTALL_ID, _LINT_ID, _FORMAT_ID = 3, 11, 16, 17
# Those of a project's further languages. Ids from 20 on are the operator's, so these stay well clear of the first.
_FURTHER_IDS = 1000
_WORD = {"type": "string", "max_length": 1000, "optional": True}
_PATH = {"type": "path", "access": "name", "exists": True, "default": ".", "description": "Only this file or folder."}
_HOSTS = '# Your registry and the hosts that it serves files from, each as "name:port". Until then nothing is fetched.'


def _flat(argv: Sequence[str | Sequence[str]]) -> list[str]:
    return [word for entry in argv for word in ([entry] if isinstance(entry, str) else entry)]


def _arguments(recipe: Recipe, folder: str) -> Table:
    selector = {"description": recipe.selector} if isinstance(recipe.selector, str) else recipe.selector
    selectors = recipe.selectors or {"description": "Several selectors, to run together."}
    known: dict[str, Table] = {
        "selector": {**_WORD, **selector},
        "selectors": {**_WORD, "type": "list", "items": "string", "max_items": 100, **selectors},
        "keyword": {**_WORD, "description": "Only the tests whose names match this."},
        "path": _PATH if folder == "." else {**_PATH, "default": folder, "within": [folder]},
    }
    used = {name: keys for name, keys in known.items() if any(f"{{{name}}}" in word for word in _flat(recipe.argv))}
    return {
        name: {key: value for key, value in keys.items() if key != "optional" or "default" not in keys}
        for name, keys in used.items()
    }


def bare(recipe: Recipe) -> list[str]:
    """The command of a call that gives no argument."""
    defaults = {f"{{{name}}}": keys.get("default", []) for name, keys in _arguments(recipe, ".").items()}
    words: list[str] = []
    for entry in recipe.argv:
        if isinstance(entry, str) and entry in defaults:
            words += _flat([defaults[entry]])
        elif not any(name in word for name in defaults for word in _flat([entry])):
            words += _flat([entry])
    return words


def _tool(number: int, description: str, profile: str, recipe: Recipe, suite: Suite, **more: object) -> Table:
    table = {"id": number, "description": description, "profile": profile, "argv": list(recipe.argv), "timeout": 600}
    place = {} if suite.folder == "." else {"cwd": suite.folder}
    arguments = _arguments(recipe, suite.folder)
    return {**table, **place, **more, **({"args": arguments} if arguments else {})}


def _label(suite: Suite) -> str:
    return suite.definition.name + ("" if suite.folder == "." else f" in {suite.folder}")


def _every_suite(suites: Sequence[tuple[Suite, Recipe]]) -> list[str]:
    """One command that runs them all, and fails if any does."""
    import shlex

    lines = []
    for suite, recipe in suites:
        bins = "".join(f"$PWD/{folder}:" for folder in suite.definition.project_bins)
        run = f'cd {suite.folder} && PATH="{bins}$PATH" && {shlex.join(bare(recipe))}'
        lines.append(f"echo '== {_label(suite)}'; ({run}) || failed=1")
    return ["sh", "-c", "\n".join([*lines, 'exit "${failed:-0}"'])]


class Starter:
    def __init__(self, root: str, kind: str | None = None) -> None:
        self._project = project = Project(root)
        found = project.suites()
        if kind:
            named = [suite for suite in (*found, *project.possible()) if suite.kind == kind]
            by_rank = sorted(shipped().values(), key=lambda definition: definition.rank)
            found = named[:1] or [Suite(one) for one in by_rank if one.markers and Suite(one).kind == kind][:1]
        self.recognised = bool(found)
        self.suites = found or [Suite(shipped()["python"])]
        self.tests = [(suite, recipe) for suite in self.suites if (recipe := project.recipe(suite, "test"))]
        # A Makefile may call any of the languages that the project has files of.
        helpers = project.possible() if self.suites[0].definition.alone and not kind else []
        self._kinds = list(dict.fromkeys(suite.kind for suite in (*self.suites, *helpers)))

    def caveats(self) -> list[str]:
        recipes = (self._project.recipe(suite, job) for suite in self.suites for job in ("test", "advice"))
        return list(dict.fromkeys(recipe.caveat for recipe in recipes if recipe and recipe.caveat))

    def other_kinds(self) -> list[str]:
        """Those that the project has a marker of, and whose tests are not run."""
        chosen = {suite.kind for suite in self.suites}
        return list(dict.fromkeys(suite.kind for suite in self._project.possible() if suite.kind not in chosen))

    def _name(self, index: int) -> str:
        suite = self.suites[index]
        is_unique = sum(other.definition is suite.definition for other in self.suites) == 1
        name = suite.definition.name if is_unique else re.sub(r"\W", "_", os.path.basename(suite.folder))[:30]
        taken = name == "unit" or any(name == self._name(earlier) for earlier in range(index))
        return f"{name}_{index}" if taken else name

    def _test_tables(self) -> Table:
        further = {"toolchains": self._kinds[1:]} if self._kinds[1:] else {}
        profiles = {"tests": {"extends": self._kinds[0], **further, "workspace": "copy"}}
        suite, recipe = self.tests[0]
        if len(self.tests) == 1:
            tools = {"run_unit_tests": _tool(_TESTS_ID, "Run the repository's tests.", "tests", recipe, suite)}
            return {"tools": tools, "profiles": profiles}
        description = f"Run all of the repository's tests: {', '.join(_label(one) for one, _ in self.tests)}."
        if suite.folder == "." and _arguments(recipe, "."):
            description += f" With any argument, only those of {_label(suite)}."
            whole = _tool(_TESTS_ID, description, "tests", recipe, suite, bare_argv=_every_suite(self.tests))
        else:
            whole = _tool(_TESTS_ID, description, "tests", Recipe(_every_suite(self.tests)), Suite(suite.definition))
        tools = {"run_unit_tests": whole}
        for index, (suite, recipe) in enumerate(self.tests):
            only = f"Run only the tests of {_label(suite)}."
            tools[f"run_{self._name(index)}_tests"] = _tool(_FURTHER_IDS + 10 * index, only, "tests", recipe, suite)
        return {"tools": tools, "profiles": profiles}

    def _jobs(self, job: str) -> list[tuple[str, int, Suite, Recipe]]:
        """Each suite that has such a command, with a part for its name and a base for its id. The first has neither."""
        found = [(at, suite, self._project.recipe(suite, job)) for at, suite in enumerate(self.suites)]
        having = [(at, suite, recipe) for at, suite, recipe in found if recipe]
        return [
            (f"_{self._name(at)}", _FURTHER_IDS + 10 * at, suite, recipe) if count else ("", 0, suite, recipe)
            for count, (at, suite, recipe) in enumerate(having)
        ]

    def further_tables(self) -> Table:
        """The tools that only a written policy has."""
        tools, profiles = {}, {}
        for part, base, suite, recipe in self._jobs("lint"):
            description = f"Check the code ({_label(suite)}) with the project's linter. It changes nothing."
            tools[f"lint{part}_code"] = _tool(base + 1 if base else _LINT_ID, description, "tests", recipe, suite)
        for part, base, suite, recipe in self._jobs("format"):
            description = f"Format the code ({_label(suite)}). A person must approve the changes."
            number = base + 2 if base else _FORMAT_ID
            tools[f"format{part}_code"] = _tool(number, description, "tests", recipe, suite, mutating=True)
        for part, base, suite, recipe in self._jobs("install"):
            folder = self._project.environment(suite, recipe.folder) if recipe.folder else ""
            recipe = recipe._replace(argv=[folder if word == "{folder}" else word for word in recipe.argv])
            description = (
                f"Install the dependencies that the project declares ({_label(suite)}). A person must approve each run."
            )
            number, profile = base + 3 if base else _INSTALL_ID, f"install{part}"
            tools[f"install{part}_dependencies"] = _tool(
                number, description, profile, recipe, suite, timeout=1800, mutating=True
            )
            write = [os.path.normpath(f"{suite.folder}/{name.format(folder=folder)}") for name in recipe.write]
            profiles[profile] = {"extends": suite.kind, "workspace": "direct", "write": write, "hosts": []}
        return {"tools": tools, "profiles": profiles}

    def _with_tests(self) -> str:
        import tomllib

        text, tables = sources.read(sources.default_path()), self._test_tables()
        default = tomllib.loads(text)
        if all(default[group].get(name) == table for group in tables for name, table in tables[group].items()):
            return text
        # The text of one table runs from its header to the next blank line.
        rest = re.sub(r"(?m)^\[(?:tools\.run_unit_tests|profiles\.tests)\b.*\n(?:.+\n)*\n?", "", text)
        return rest + _written(tables)

    def embedded_text(self) -> str:
        """No tool is added that writes or reaches a host, so this needs no trust."""
        choice = repr(
            (self._kinds, [(suite.definition.name, suite.folder, recipe.argv) for suite, recipe in self.tests])
        )
        return remembered("default", choice, self._with_tests)

    def written_text(self) -> str:
        return self._with_tests() + _written(self.further_tables()).replace("\nhosts = []", f"\n{_HOSTS}\nhosts = []")


def _spelled(value: object) -> str:
    """On one line. tomli-w would give each word of a command a line of its own, which is hard to review."""
    import tomli_w

    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_spelled(item)}' for key, item in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_spelled, value))}]"
    return tomli_w.dumps({"value": value}, multiline_strings=True).removeprefix("value = ").rstrip()


def _table(name: str, table: Table) -> str:
    lines = [f"{key} = {_spelled(value)}\n" for key, value in table.items() if key != "args"]
    return f"\n[{name}]\n{''.join(lines)}" + (_table(f"{name}.args", table["args"]) if "args" in table else "")


def _written(tables: Table) -> str:
    return "".join(_table(f"{group}.{name}", table) for group in tables for name, table in tables[group].items())
