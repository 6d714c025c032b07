import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jailbind import Binder
from jailbind.errors import Refusal

POLICY = """
    [tools.t]
    id = 1
    profile = "reader"
    argv = ["echo", "{word}{tail}", ["-n", "{count}"], "{loud}", "--mode={mode}", "--tag={tags}", "{{word}}", "{path}"]
    [tools.t.args]
    word = { type = "string", max_length = 20, default = "w" }
    tail = { type = "string", default = "" }
    count = { type = "integer", max = 99, optional = true }
    loud = { type = "boolean", flag = "-v", optional = true }
    mode = { type = "enum", values = ["a", "b"], optional = true }
    tags = { type = "list", items = "string", max_items = 2, pattern = "[a-z-]+", optional = true }
    path = { type = "path", within = ["src"], optional = true }
"""


@pytest.fixture
def argv(project):
    binder = project.binder(POLICY)
    return lambda **args: [word for word in binder.check("t", args).spec.argv[1:] if word != "{word}"]


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        ({}, ["w"]),
        ({"count": None, "mode": "", "loud": False, "tags": []}, ["w"]),
        ({"count": "20"}, ["w", "-n", "20"]),
        ({"count": 20.0, "loud": "true"}, ["w", "-n", "20", "-v"]),
        ({"mode": "b", "tags": ["x", "-y"]}, ["w", "--mode=b", "--tag=x", "--tag=-y"]),
        ({"word": "a b;$(c) {tail}", "tail": "-"}, ["a b;$(c) {tail}-"]),
    ],
)
def test_accepted(argv, args, expected):
    assert argv(**args) == expected


@pytest.mark.parametrize(
    ("args", "why"),
    [
        ({"confirm": True}, "unknown argument 'confirm'"),
        ({"word": "-x"}, "word must not start with '-'"),
        ({"word": "@file"}, "word must not start with '@'"),
        ({"word": "", "tail": "-x"}, "tail must not start with '-'"),
        ({"count": -1}, "count must not start with '-'"),
        ({"word": "a\0"}, "NUL"),
        ({"word": "\udc80"}, "not valid Unicode"),
        ({"word": "x" * 21}, "longer than 20"),
        ({"tail": "x" * 32_001}, "longer than 32000"),
        ({"word": 1}, "must be a string"),
        *[({"count": bad}, "must be an integer") for bad in (True, 1.5, "1_0", " 1", "1\n", "\u0663", float("nan"))],
        ({"count": 10**5000}, "at most 99"),
        ({"loud": 1}, "true or false"),
        ({"mode": "A"}, "one of: a, b"),
        ({"tags": "x"}, "must be a list"),
        ({"tags": ["x"] * 3}, "more than 2"),
        ({"tags": ["x\n"]}, "must match"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused(argv, args, why):
    with pytest.raises(Refusal, match=why) as raised:
        argv(**args)
    assert raised.value.code == "invalid_arguments"


@pytest.mark.parametrize("args", [None, "", {}, {"path": None}])
def test_no_arguments_come_in_many_forms_e1(project, args):
    binder = project.binder()
    assert binder.dispatch("list_repo_dir", args).ok
    assert "path is missing" in binder.dispatch("read_repo_file", args).detail


def test_model_text_is_never_an_option(argv):
    @settings(max_examples=300)
    @given(st.text("-@a{}\0 ", max_size=4), st.text("-@a{}\0 ", max_size=4))
    def check(word, tail):
        try:
            assert argv(word=word, tail=tail) == [word + tail]
        except Refusal:
            assert "\0" in word + tail or (word + tail)[0] in "-@"
        else:
            assert not (word + tail).startswith(("-", "@")) and "\0" not in word + tail

    check()


def test_paths_are_compared_by_component_c1(project):
    sibling = project.base / "work2"
    sibling.mkdir()
    (sibling / "a").write_text("sibling")
    project.write("..notes", "notes")
    binder = project.binder()
    for path in ("../work2/a", str(sibling / "a"), "../work2/missing", "../work/..notes", "/etc/passwd"):
        assert binder.dispatch("read_repo_file", {"path": path}).error == "path_not_allowed"
    for path in ("..notes", "./..notes", str(project.root / "..notes")):
        assert binder.dispatch("read_repo_file", {"path": path}).stdout == "notes"


def test_a_linked_root_works_c2(project):
    project.write("a", "content")
    (link := project.base / "link").symlink_to(project.root)
    with Binder(link, receipts=project.log) as binder:
        assert binder.dispatch("read_repo_file", {"path": "a"}).stdout == "content"
        assert binder.dispatch("read_repo_file", {"path": f"{link}/a"}).stdout == "content"


def test_no_path_leaves_its_allowlist(project, argv):
    for name in ("src/a", "src/-b", "src2/a", "a"):
        project.write(name)
    (project.outside / "a").touch()
    for name, target in {"up": "..", "out": project.outside, "in": "a", "loop": "loop", "top": "/"}.items():
        (project.root / "src" / name).symlink_to(target)
    accepted = set()

    @settings(max_examples=500)
    @given(st.lists(st.sampled_from(["src", "src2", "a", "-b", "..", ".", "", "up", "out", "in", "loop", "top"])))
    def check(parts):
        try:
            accepted.add(argv(path="/".join(["src", *parts[:4]]))[-1])
        except Refusal as refusal:
            assert str(project.base) not in refusal.detail

    check()
    assert accepted == {"src/a", "src/-b"}


def test_a_link_cannot_move_the_allowlist(project, argv):
    project.write("private/a")
    (project.root / "src").symlink_to("private")
    with pytest.raises(Refusal, match="within src"):
        argv(path="src/a")


@pytest.mark.parametrize("name", ["-", "-n", "@x", "a b\n", "é.txt"])
def test_awkward_names_are_only_names(project, name):
    project.write(name, "content")
    assert project.binder().dispatch("read_repo_file", {"path": name}).stdout == "content"


def test_a_fifo_is_refused_at_once_g1(project):
    os.mkfifo(project.root / "pipe")
    result = project.binder().dispatch("read_repo_file", {"path": "pipe"})
    assert (result.error, result.outcome) == ("path_not_allowed", None)


def test_hidden_paths_are_refused_by_any_name(project):
    hidden = [".env", "a/b/.env.local", "prod.env", ".envrc", ".git/config", "a/.git/HEAD", "id_rsa", "vars"]
    shown = [".env.example", "environment.py", "id_rsa.pub", ".gitignore", "venv/.env/pyvenv.cfg"]
    for name in (*hidden, *shown):
        project.write(name, "content")
    (project.root / "soft").symlink_to(".env")
    (project.root / ".env.production").symlink_to("vars")
    os.link(project.root / ".envrc", project.root / "a/hard")
    binder = project.binder(receipts=project.root / "log.jsonl")
    for name in (*hidden, "soft", "a/hard", ".env.production", "missing/.env", "log.jsonl", ".git/../.env"):
        assert binder.dispatch("read_repo_file", {"path": name}).error == "path_not_allowed", name
    for name in shown:
        assert binder.dispatch("read_repo_file", {"path": name}).stdout == "content", name
    assert binder.dispatch("list_repo_dir", {"path": ".git"}).error == "path_not_allowed"


def test_a_misnamed_argument_is_named_rather_than_the_one_it_leaves_missing(project):
    assert project.binder().dispatch("read_repo_file", {"file": "a"}).detail.startswith("unknown argument 'file'")


def test_a_link_past_the_longest_path_is_not_taken_for_a_folder(project):
    """Two short links lead deeper than readlink can look, and a third there leads out."""
    deep = "/".join(["d" * 250] * 9)
    for parent in (project.root, project.root / "one"):
        (parent / deep).mkdir(parents=True)
        (parent / ("one" if parent == project.root else "two")).symlink_to(deep)
    (project.root / "one/two/out").symlink_to(project.outside)
    (project.root / "back").symlink_to("one/two/out" + "/.." * 19)
    binder = project.binder(approver=lambda pin: True)
    result = binder.dispatch("write_repo_file", {"path": "back/misplaced", "content": "x"})
    assert (result.error, (project.root / "misplaced").exists()) == ("path_not_allowed", False)
