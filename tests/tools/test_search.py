"""The built-in search and find."""

import time

import pytest

from jailbind import assert_receipts
from jailbind.errors import Refusal
from jailbind.tools import globs


def test_the_patterns_that_models_write(project, call):
    project.write(
        "f", b"\xef\xbb\xbfimport a\r\nport = 8080\r\nport = default \r\n<div> caf\xc3\xa9(x)\r\n\r\n-dash\r\n"
    )
    expected = {
        r"\d{4}": [2],
        r"^port\s*=\s*(?!\d)\w+": [3],
        r"\bport\b": [2, 3],
        r"\<port\>": [2, 3],
        r"\<div\>": [4],
        r"[[:digit:]]+$": [2],
        r"\s+$": [3],
        r"^$": [5],
        r"^import": [1],
        r"(?i)CAF\u00c9": [4],
        r"caf.\(": [4],
        r"8080|-dash": [2, 6],
        r"-dash": [6],
        r"a\r$": [1],
    }
    for pattern, numbers in expected.items():
        found = call("search_repo", pattern=pattern).stdout.split("\n")[:-1]
        assert [int(line.split(":")[1]) for line in found] == numbers, pattern
    assert call("search_repo", pattern="\u00e9(x", literal=True).stdout.startswith("f:4:")
    assert "set literal" in call("search_repo", pattern="\u00e9(x").for_model()
    assert "write | for either" in call("search_repo", pattern=r"8080\|dash").for_model()
    assert "spans lines" in call("search_repo", pattern=r"8080\nport").for_model()
    assert_receipts(project.log, allowed_ids={6})


def test_a_glob_context_and_names_only(project, call):
    for name in ("a.py", "src/b.ts", "src/c.tsx", "tests/d.ts"):
        project.write(name, "one\nhit\nthree\nfour\nfive\nhit\n")
    assert call("search_repo", pattern="hit", glob="*.{ts,tsx}", path="src", names_only=True).stdout == (
        "src/b.ts\nsrc/c.tsx\n"
    )
    assert call("search_repo", pattern="hit", glob="!src", names_only=True).stdout == "a.py\ntests/d.ts\n"
    assert call("search_repo", pattern="hit", path="a.py", context=1).stdout == (
        "a.py-1-one\na.py:2:hit\na.py-3-three\n--\na.py-5-five\na.py:6:hit\n"
    )
    nothing = call("search_repo", pattern="hit", glob="*.go")
    assert nothing.exit_code == 1 and "no file to search that the glob selects" in nothing.for_model()


def test_a_search_is_paged_and_a_minified_line_is_clipped_around_its_match(project, call, pages):
    project.write("a.min.js", "x" * 200_000 + "needle" + "y" * 200_000 + "\n")
    project.write("z.py", "".join(f"needle {number} {'.' * 50}\n" for number in range(1500)))
    lines = "".join(pages("search_repo", pattern="needle")).splitlines()
    assert len(lines) == 1501 and lines[-1].startswith("z.py:1500:needle 1499")
    assert "xneedley" in lines[0] and len(lines[0]) < 700 and lines[0].count("characters omitted") == 2


def test_files_that_cannot_be_searched_are_named(project, call):
    project.write("a.txt", "needle cr\u00e8me\n")
    project.write("wide.txt", "needle\n".encode("utf-16"))
    project.write("latin.txt", b"other cr\xe8me\n")
    project.write("blob.bin", b"\0needle")
    result = call("search_repo", pattern="needle")
    assert result.stdout == "a.txt:1:needle cr\u00e8me\n"
    assert all(word in result.for_model() for word in ("wide.txt (UTF-16)", "blob.bin"))
    for pattern in ("cr\u00e8me", "other.*me", "other"):
        assert any("not UTF-8" in note and "latin.txt" in note for note in call("search_repo", pattern=pattern).notes)


def test_what_git_would_pass_over_is_searched(project, call, commit):
    commit({"scripts/job.py": "hit\n", "lock.json": "hit\n", "local.cfg": "old\n", "sparse.cfg": "old\n"})
    commit({".gitignore": "scripts/\nbuild/\n", ".gitattributes": "lock.json -diff\n"})
    project.git("update-index", "--assume-unchanged", "local.cfg")
    project.git("update-index", "--skip-worktree", "sparse.cfg")
    for name in ("local.cfg", "sparse.cfg", "new.py", "build/out.js", "inner/a"):
        project.write(name, "hit\n")
    project.git("init", "-q", "inner")
    wanted = ["inner/a", "local.cfg", "lock.json", "new.py", "scripts/job.py", "sparse.cfg"]
    assert call("search_repo", pattern="hit", names_only=True).stdout.split() == wanted
    everything = call("search_repo", pattern="hit", names_only=True, include_ignored=True)
    assert everything.stdout.split() == ["build/out.js", *wanted]
    assert call("search_repo", pattern="hit", path="build").stdout == "build/out.js:1:hit\n"
    assert "include_ignored" in call("search_repo", pattern="absent").for_model()


def test_a_search_follows_each_change_since_the_last(project, call, commit, home):
    commit({"a": "hit\n", ".gitignore": ""})

    def found():
        time.sleep(0.03)  # Long enough for the list of files to be kept.
        first, again = (call("search_repo", pattern="hit", names_only=True).stdout.split() for _ in range(2))
        assert first == again
        return first

    assert found() == ["a"]
    for name in ("d/b", "d/c", "d/e"):
        project.write(name, "hit\n")
    assert found() == ["a", "d/b", "d/c", "d/e"]
    project.write(".gitignore", "b\n")
    assert found() == ["a", "d/c", "d/e"]
    project.write(".git/info/exclude", "c\n")
    assert found() == ["a", "d/e"]
    project.write(home / ".config/git/ignore", "e\n")
    assert found() == ["a"]
    project.git("add", "-f", "d/b")
    assert found() == ["a", "d/b"]
    (project.root / "a").rename(project.root / "z")
    assert found() == ["d/b", "z"]


def test_a_secret_is_named_and_not_searched(project, call):
    project.write("a.txt", "MARK\n")
    assert call("search_repo", pattern="MARK").withheld == ()
    for name in (".env", "sub/.ssh/key"):
        project.write(name, "MARK secret\n")
    (project.root / "link").symlink_to(".env")
    assert "secret" in project.git("grep", "--no-index", "MARK")
    result = call("search_repo", pattern="MARK", include_ignored=True)
    assert (result.stdout, result.stderr, result.withheld) == ("a.txt:1:MARK\n", "", (".env", "sub/.ssh/key"))
    assert call("search_repo", pattern=".", path=".env").error == "path_not_allowed"


def test_finding_files(project, call, commit):
    commit({"a.py": "", "gone.py": "", "src/App/b.py": "", "src/c.txt": "", ".gitignore": "out/\n"})
    (project.root / "gone.py").unlink()
    project.write("new.py")
    project.write("out/d.py")
    assert call("find_repo_files", pattern="*.py").stdout == "a.py\nnew.py\nsrc/App/b.py\n"
    assert call("find_repo_files", pattern="App/*.py", path="src").stdout == "src/App/b.py\n"
    assert call("find_repo_files", pattern="d.py", include_ignored=True).stdout == "out/d.py\n"
    assert "include_ignored" in call("find_repo_files", pattern="d.py").for_model()
    assert "folders match" in call("find_repo_files", pattern="App").for_model()
    assert "another case: src/App/b.py" in call("find_repo_files", pattern="**/app/*").for_model()


@pytest.mark.parametrize(
    ("glob", "matching", "others"),
    [
        ("*.py", ["a.py", "x/.b.py"], ["a.pyc", "a.py/b"]),
        ("src/*.py", ["src/a.py"], ["src/x/a.py", "x/src/a.py"]),
        ("./src/**/*.py", ["src/a.py", "src/x/y/a.py"], ["a.py"]),
        ("src/**.py", ["src/x/a.py"], ["src/a.c"]),
        ("src/", ["src/a", "x/src/y/a"], ["src"]),
        ("src/**", ["src/a", "src/y/a"], ["srcs/a"]),
        ("**", ["a", "x/a"], []),
        ("a?[0-2].{c,h{,pp}}", ["ab1.c", "ab2.hpp", "ab0.h"], ["ab3.c", "a/1.c"]),
        ("[!a]*", ["b"], ["a"]),
        ("[id].tsx", ["pages/[id].tsx", "i.tsx"], ["id.tsx"]),
        ("caf\u00e9*", ["cafe\u0301.md"], ["cafe.md"]),
        ("[z-a", ["[z-a"], ["z"]),
        ("*a*a*a*a*a*a*a*a*a*a*a*b", ["a" * 20 + "b"], ["a" * 250]),
    ],
)
def test_globs(glob, matching, others):
    assert list(filter(globs.matcher(glob, "."), matching + others)) == matching


@pytest.mark.parametrize("glob", ["{a,b}" * 20, "**/a/" * 10])
def test_a_glob_that_would_be_slow_is_refused(glob):
    with pytest.raises(Refusal, match="more than"):
        globs.matcher(glob, ".")


def test_output_past_the_limit_is_told(project, call):
    project.write("one_line", b"y" * 70_000_000)
    result = call("search_repo", pattern="^y")
    assert result.stdout.startswith("one_line:1:yyy") and "ask for less" in result.for_model()
