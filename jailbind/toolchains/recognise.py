"""Which toolchains a project uses, and which of their commands suit it.

The project's files only choose among the recipes. None of their text is taken over, except a plain folder name.
"""

import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jailbind.fs.files import read_small
from jailbind.toolchains.definitions import Definition, Recipe, shipped

_PLAIN_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
# Folders that hold one subproject each, and those whose projects are not the repository's own.
_GROUPS = ("apps", "crates", "libs", "packages", "projects", "services")
_NOT_PROJECTS = frozenset(
    """
    bench benches benchmark benchmarks build demo demos deps dist doc docs env example examples extern external
    fixtures fuzz node_modules sample samples scripts site spec target template templates test testdata tests
    third_party thirdparty tools vendor venv website
    """.split()
)
# A repository can have any number of these, and this runs whenever the embedded policy is loaded.
_MOST_FOLDERS, _MOST_FILES = 60, 300


class Suite(NamedTuple):
    """One language's part of a project."""

    definition: Definition
    # Relative to the workspace.
    folder: str = "."

    @property
    def kind(self) -> str:
        return self.definition.kind or self.definition.name


class Project:
    def __init__(self, root: str) -> None:
        self._root = root
        self._listings: dict[str, list[str]] = {}
        self._signs: dict[tuple[str, str], bool] = {}

    def _names(self, folder: str) -> list[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = sorted(os.listdir(f"{self._root}/{folder}"))
            except OSError:
                self._listings[folder] = []
        return self._listings[folder]

    def _matching(self, folder: str, pattern: str) -> list[str]:
        paths = [folder]
        for step in pattern.split("/"):
            start, star, end = step.partition("*")
            found = []
            for path in paths:
                if not star:
                    found += [f"{path}/{step}"] if step in self._names(path) else []
                    continue
                # Compiling a pattern costs more than all the rest.
                near = [
                    name
                    for name in self._names(path)
                    if name.startswith(start) and name.endswith(end.rpartition("*")[2])
                ]
                found += [f"{path}/{name}" for name in (fnmatch.filter(near, step) if near and "*" in end else near)]
            paths = found[:_MOST_FILES]
        return paths

    def shows(self, suite: Suite, signs: Sequence[str]) -> bool:
        return any(self._has_sign(suite, sign) for sign in signs)

    def _has_sign(self, suite: Suite, sign: str) -> bool:
        if sign.startswith("@"):
            return self.shows(suite, suite.definition.signs[sign[1:]])
        if (suite.folder, sign) not in self._signs:
            patterns, _, wanted = sign.partition(": ")
            paths = (path for pattern in patterns.split() for path in self._matching(suite.folder, pattern))
            found = any(not wanted or re.search(wanted, self._text(path), re.MULTILINE) for path in paths)
            self._signs[suite.folder, sign] = found
        return self._signs[suite.folder, sign]

    def _text(self, path: str) -> str:
        return (read_small(f"{self._root}/{path}") or b"")[:100_000].decode("utf-8-sig", "replace")

    def recipe(self, suite: Suite, job: str) -> Recipe | None:
        """The first that suits, of `test`, `lint`, `format`, `install` or `advice`."""
        recipes: Sequence[Recipe] = getattr(suite.definition, job)
        for recipe in recipes:
            wanted = (self.shows(suite, signs) for signs in (recipe.when, recipe.also) if signs)
            if not self.shows(suite, recipe.unless) and all(wanted):
                return recipe
        lender = suite.definition.borrows
        return self.recipe(Suite(shipped()[lender], suite.folder), job) if lender else None

    def environment(self, suite: Suite, names: Sequence[str]) -> str:
        return next((name for name in names if self.shows(suite, [f"{name}/pyvenv.cfg"])), names[0])

    def _subfolders(self, folder: str) -> Iterator[str]:
        for name in self._names(folder):
            path = name if folder == "." else f"{folder}/{name}"
            is_folder = os.path.isdir(full := f"{self._root}/{path}") and not os.path.islink(full)
            if is_folder and name not in _NOT_PROJECTS and re.fullmatch(_PLAIN_NAME, name):
                yield path
                yield from self._subfolders(path) if path in _GROUPS else ()

    def possible(self, folder: str = ".") -> list[Suite]:
        """Each toolchain that the folder has a marker of, by rank."""
        ranked = (Suite(definition, folder) for definition in sorted(shipped().values(), key=lambda one: one.rank))
        found = [suite for suite in ranked if self.shows(suite, suite.definition.markers)]
        replaced = {name for suite in found for name in suite.definition.replaces}
        return [suite for suite in found if suite.definition.name not in replaced]

    def _is_sure(self, suite: Suite) -> bool:
        return not suite.definition.evidence or self.shows(suite, suite.definition.evidence)

    def suites(self) -> list[Suite]:
        """The main one first. Empty if the project is of no kind that is known."""
        possible = self.possible()
        sure = [suite for suite in possible if self._is_sure(suite)]
        found = [suite for suite in sure if not suite.definition.alone]
        # A workspace of cargo's, npm's or Maven's runs its members' tests from the top.
        covered = {name for suite in found for name in (suite.definition.name, *suite.definition.replaces)}
        for folder in list(self._subfolders("."))[:_MOST_FOLDERS]:
            below = (suite for suite in self.possible(folder) if suite.definition.name not in covered)
            found += [
                suite
                for suite in below
                if self._is_sure(suite)
                and not suite.definition.alone
                and self.shows(suite, suite.definition.manifests or suite.definition.markers)
            ]
        # Of mere markers, a package.json says more than a requirements.txt, and a Makefile says least.
        doubtful = sorted(possible, key=lambda suite: (suite.definition.alone, -suite.definition.rank))
        return found or (sure or doubtful)[:1]
