"""Hidden files are unreadable by every route, and stay so as the workspace changes."""

import os
import time

import pytest
from jail.probing import PYTHON, check, policy_for

from jailbind.kernel import inotify

SECRETS = [
    *(".env", ".env.local", "prod.env", ".ENV", ".envrc", ".npmrc", ".pypirc", ".netrc", ".git-credentials"),
    *("id_rsa", "keys/id_ed25519", ".ssh/anything", "a/b/c/d/e/f/.env", "node_modules/x/.npmrc"),
    *("prod.env~", ".prod.env.swp", "#.env#", ".npmrc.bak", "id_rsa.old"),
]
PLAIN = [
    ".env.example",
    ".env.sample",
    "example.env",
    "environment.py",
    "app.env.ts",
    "note.bak",
    "keys/deploy.pub",
    "a/b/c/d/e/f/note",
]
# Prints each file that it can read.
SHOW_ALL = ["sh", "-c", "cat .env * */* */.env */*/.env 2>/dev/null; true"]


def reads(hidden, shown):
    return {f"read({name!r})": "EACCES" for name in hidden} | {f"read({name!r})": "ok" for name in shown}


def assert_both_routes(project, hidden, shown, profile=""):
    """As a tool that has the whole tree, and as a path argument."""
    check(project, reads(hidden, shown), profile=PYTHON + profile)
    policy = policy_for(["cat", "--", "PATH"], f'extends = "reader"\n{profile}').replace("PATH", "{path}")
    binder = project.binder(policy + '\n[tools.probe.args]\npath = { type = "path", access = "read" }')
    results = {name: binder.dispatch("probe", {"path": name}) for name in (*hidden, *shown)}
    found = {name: result.error or result.exit_code for name, result in results.items()}
    assert found == dict.fromkeys(hidden, "path_not_allowed") | dict.fromkeys(shown, 0)


def test_secrets_are_hidden_at_any_depth_and_templates_are_not(project):
    for name in (*SECRETS, *PLAIN):
        project.write(name, "dummy")
    assert_both_routes(project, SECRETS, PLAIN)


def test_links_and_hard_links_do_not_show_a_secret(project):
    secret = project.write(".env", "dummy")
    for name in ("plain", "sub/plain", "conf/real"):
        project.write(name)
    (project.root / "link").symlink_to(".env")
    (project.root / "sub/up").symlink_to("..")
    (project.root / "sub/hard").hardlink_to(secret)
    (project.root / ".npmrc").symlink_to("conf/real")
    hidden = ["link", "sub/up/.env", "sub/hard", ".npmrc", "conf/real"]
    assert_both_routes(project, hidden, ["plain", "sub/plain", "sub/up/plain"])


def test_hide_adds_to_the_secrets_and_reveal_exempts_from_them(project):
    hidden, shown = [".env", "secrets/a", "secrets/deep/b", "x/y.pem"], [".env.test", "secrets2/a", "secrets/open"]
    for name in (*hidden, *shown):
        project.write(name)
    assert_both_routes(project, hidden, shown, 'hide = ["secrets/**", "*.pem"]\nreveal = [".env.test", "secrets/open"]')


def test_a_folder_that_cannot_be_listed_is_hidden_whole(project, monkeypatch):
    """It could hold anything. Root can list any folder, so the refusal is put in the listing's place."""
    project.write("locked/deploy")
    project.write("locked/deploy.pub")
    project.write("plain")
    scandir = os.scandir

    def refusing(path):
        if str(path).endswith("/locked"):
            raise PermissionError
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    assert_both_routes(project, ["locked/deploy"], ["plain"])


def test_a_write_grant_cannot_bring_a_secret_into_view(project):
    kept = [project.write("conf/.env", "dummy")]
    project.write("free/a")
    os.mkfifo(project.root / "conf/fifo")
    expected = {
        "write('conf/.env')": "EACCES",
        "os.open('conf/fifo', os.O_RDWR)": "EACCES",
        "os.link('conf/.env', 'free/hard')": "EXDEV",
        "os.symlink('../conf/.env', 'free/link'); read('free/link')": "EACCES",
        "read('/proc/self/fd/%d' % os.open('conf/.env', os.O_PATH))": "EACCES",
        "os.rename('conf/.env', 'conf/plain')": "EACCES",
        "os.rename('conf', 'free/conf')": "EACCES",
    }
    setup = "os.path.islink('free/link') and os.unlink('free/link')"
    check(project, expected, setup, PYTHON + 'write = ["{workspace}"]', untouched=kept)


def create(root):
    (root / "sub/.env").write_text("secret")


def create_in_new_folder(root):
    (root / "sub/new").mkdir()
    (root / "sub/new/.env").write_text("secret")


def create_and_set_time_back(root):
    status = (root / "sub").stat()
    create(root)
    os.utime(root / "sub", ns=(status.st_atime_ns, status.st_mtime_ns))


def create_with_hard_link(root):
    create(root)
    (root / "alias").hardlink_to(root / "sub/.env")


def rename(root):
    (root / "sub/empty").write_text("secret")
    (root / "sub/empty").rename(root / ".env")


def replace_folder(root):
    (root / "sub/empty").unlink()
    (root / "sub").rmdir()
    (root / "sub").mkdir()
    create(root)


@pytest.mark.parametrize("watched", [True, False], ids=["inotify", "ctime"])
@pytest.mark.parametrize(
    "change", [create, create_in_new_folder, create_and_set_time_back, create_with_hard_link, rename, replace_folder]
)
def test_a_secret_made_between_two_calls_is_hidden_from_the_second(project, monkeypatch, change, watched):
    monkeypatch.setattr(inotify, "announces_changes", lambda _: watched)
    project.write("plain", "plain")
    project.write("sub/empty")
    time.sleep(0.05)  # A folder that has only just changed is listed again in any case.
    binder = project.binder(policy_for(SHOW_ALL, 'extends = "process"'))
    assert [binder.dispatch("probe").stdout for _ in range(3)] == ["plain"] * 3
    change(project.root)
    assert [binder.dispatch("probe").stdout for _ in range(3)] == ["plain"] * 3
    assert "secret" in project.unjailed(SHOW_ALL).stdout


def test_a_secret_made_before_the_watches_is_hidden_on_a_host_that_has_just_booted(project, monkeypatch):
    project.write("sub/plain", "plain")
    time.sleep(0.05)
    monkeypatch.setattr(time, "monotonic", lambda: 3.0)
    binder = project.binder(policy_for(SHOW_ALL, 'extends = "process"'))
    assert binder.dispatch("probe").stdout == "plain"
    create(project.root)
    assert binder.dispatch("probe").stdout == "plain"
    assert project.unjailed(SHOW_ALL).stdout == "plainsecret"
