"""Patterns and globs as models write them."""

import re

from jailbind.tools import globs

LINES = ["foo", "foo bar", " foo", "", "café", "naïve_x = 1", "日本語", "-v", "x = 2", "last foo"]
AS_IN_PYTHON = r"""foo(?!\s) \Afoo \A\sfoo foo\Z (?<!\s)foo (?<!^)foo caf\w \bcafé\b na\w+_x \bve_x \S+\s*$ \D$ ^[^f]
    x{,2}\s= \U000065e5 ^$ ^.{3}$""".split()


def found(result, name):
    return [int(number) for number in re.findall(rf"(?m)^{name}:(\d+):", result.stdout)]


def test_a_pattern_finds_the_lines_that_python_finds(project, call):
    project.write("plain", "\n".join(LINES) + "\n")
    project.write("marked", "\ufeff" + "\n".join(LINES))
    spelled = {r"(?<=^|\s)foo": r"(?<!\S)foo", r"[\w-.]v": r"[\w.-]v", r"\u{65e5}": "日"}
    for pattern, for_python in ({pattern: pattern for pattern in AS_IN_PYTHON} | spelled).items():
        result = call("search_repo", pattern=pattern)
        wanted = [number for number, line in enumerate(LINES, 1) if re.search(for_python, line)]
        assert (result.error, found(result, "plain"), found(result, "marked")) == (None, wanted, wanted), pattern


def test_a_text_file_with_a_late_nul_is_searched_as_git_searches_it(project, call):
    project.write("late", "a\n" * 9000 + "needle\nx\0y\nneedle\0\n")
    result = call("search_repo", pattern="needle")
    assert result.stdout == "late:9001:needle\nlate:9003:needle\\x00\n"
    assert result.notes == ("lines that hold a NUL byte may have been missed in late",)


def test_a_pattern_that_pcre_gives_up_on_is_explained(project, call):
    project.write("minified", "x" * 1_000_000 + "z")
    result = call("search_repo", pattern="(x|q)*z")
    assert result.ok or "too many steps" in result.for_model()


def test_globs_can_be_lists_or_start_at_the_workspace(project, call):
    names = ["a.md", "b.rs", "src/c.py", "{{name}}/d.txt"]
    for name in names:
        project.write(name, "needle\n")
    for glob in ("*.py,*.md", "*.py, *.md", "*.py *.md", "*.@(py|md)", "{*.py,*.md}"):
        assert list(filter(globs.matcher(glob, "."), names)) == ["a.md", "src/c.py"], glob
    assert list(filter(globs.matcher("*.{py}", "."), names)) == ["src/c.py"]
    assert list(filter(globs.matcher("{{name}}/*", "."), names)) == ["{{name}}/d.txt"]
    assert call("find_repo_files", pattern=f"{project.root}/*.md").stdout == "a.md\n"
    assert call("search_repo", pattern="needle", glob=f"{project.root}/src/*").stdout == "src/c.py:1:needle\n"
    assert "folders match" in call("search_repo", pattern="needle", glob="src").for_model()
    assert "no regular expression" in call("find_repo_files", pattern=r".*\.py$").for_model()
