"""Which files are hidden by default, by a path argument and from a tool that has the whole tree."""

import os
import shlex

import pytest

from jailbind.workspace.git import checkouts
from jailbind.workspace.secrets import Reason, secrecy
from jailbind.workspace.workspace import Workspace

DEFAULT = secrecy((), ())
KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\ndummy\n"
CLEAR = shlex.split("""
    terraform.tfstate terraform.tfstate.backup .kube/config .aws/credentials .docker/config.json .dev.vars
    config/master.key config/credentials/production.key .claude/settings.local.json .codex/auth.json .pgpass
    .streamlit/secrets.toml .cargo/credentials.toml .vault_pass .secrets .envs/.production/.django app.env.production
    .gnupg/private-keys-v1.d/a.key .env2 .npmrc.~1~ prod.env.save.1 prod.env.20270104 .netrc.1 id_rsa_work.bak
    '.env copy' '.env (1)' '.env - Copy (2)' 'id_rsa copy' 'Copy of .env' 'config/master copy 2.key'
    '.env (copy)' '.pgpass (3rd copy)' '.env Kopie' '.env (conflicted copy 2027-01-04)' .npmrc.local master.key.txt
    terraform.tfstate.gz id_ed25519.tar.gz .env.example.local
""")
DOUBTFUL = shlex.split("""
    service-account.json credentials.json client_secret_1.json token.json server.key privkey.pem cert.p12 release.jks
    terraform.tfvars kubeconfig secrets.yaml .mcp.json .cursor/mcp.json .yarnrc.yml .venv/pip.conf .m2/settings.xml
    auth.json .flaskenv local.settings.json server.key.bak credentials-old.json 'credentials (1).json'
    'credentials (copy).json' 'credentials - Kopie.json' credentials.sync-conflict-20270104-120000-ABCDEFG.json
    server.key.20270104T1200 secrets.prod.yaml credentials_old.json.gz kubeconfig-prod api_key.txt prod.tfplan
    app-firebase-adminsdk-a1.json
""")
ORDINARY = """
    _version.py secrets.py credentials.py keyboard.js config.json settings.xml id_rsa.pub id_rsa_test.go cacert.pem
    locales/en/auth.json terraform.example.tfvars secrets.yaml.example .env.dist tokens.json env.py .environment
    node_modules/tls/test/server.key .venv/lib/python3.11/site-packages/grpc/roots1.pem
    .env.example.bak .env.j2 .env.d.ts .secrets.baseline vendor/tls/ca.pem password_reset_subject.txt design-tokens.json
    test_credentials.py master.key.md
""".split()


@pytest.fixture
def checkout(project):
    project.write("README.md", "text")
    project.git("init", "-q")
    commit(project)
    return project


def commit(project, *where):
    project.git(*where, "add", "-Af")
    project.git(*where, "commit", "-qm", "Commit")


def hidden(workspace, hiding=DEFAULT):
    """What the search of the tree finds. Each file must get the same answer when it is asked about alone."""
    workspace = workspace if isinstance(workspace, Workspace) else Workspace(workspace.root)
    found = dict(workspace.restrictions(hiding).withheld)
    for folder, folders, files in os.walk(workspace.root):
        folders[:] = set(folders) - {".git"}
        for path in (f"{folder}/{name}" for name in files if name != ".git" and not os.path.islink(f"{folder}/{name}")):
            assert workspace.why_hidden(path, hiding) == found.get(os.path.relpath(path, workspace.root)), path
    return found


def test_clear_names_are_always_hidden_and_doubtful_ones_until_they_are_committed(checkout):
    for name in (*CLEAR, *DOUBTFUL, *ORDINARY):
        checkout.write(name, "dummy")
    workspace, always = Workspace(checkout.root), dict.fromkeys(CLEAR, Reason.NAME)
    assert hidden(workspace) == always | dict.fromkeys(DOUBTFUL, Reason.DOUBTFUL)
    checkout.git("add", "-Af")
    assert hidden(workspace) == always | dict.fromkeys(DOUBTFUL, Reason.DOUBTFUL)
    commit(checkout)
    assert hidden(workspace) == always
    checkout.write("server.key", "real!")
    assert hidden(workspace) == always | {"server.key": Reason.DOUBTFUL}
    checkout.git("reset", "-q", "--soft", "HEAD~1")
    assert hidden(workspace) == always | dict.fromkeys(DOUBTFUL, Reason.DOUBTFUL)


def test_no_default_tool_shows_a_secret(checkout):
    names = [".pgpass", "server.key", "notes", "closed"]
    for name in (*names, "open"):
        checkout.write(name, f"{KEY if name == 'notes' else ''}MARK-{name}\n")
    (checkout.root / "closed").chmod(0o600)
    script = ["sh", "-c", 'cat "$@"', "sh", *names, "open"]
    assert checkout.unjailed(script).stdout.count("MARK") == 5
    assert checkout.jailed(script).stdout == "MARK-open\n"
    binder = checkout.binder()
    assert binder.dispatch("search_repo", {"pattern": "MARK"}).stdout == "open:1:MARK-open\n"
    assert {binder.dispatch("read_repo_file", {"path": name}).error for name in names} == {"path_not_allowed"}
    assert Reason.OWNER_ONLY.value in binder.dispatch("read_repo_file", {"path": "closed"}).for_model()


@pytest.mark.parametrize(
    "start",
    [
        KEY,
        "\ufeff\r\n-----BEGIN RSA PRIVATE KEY-----\r\n",
        "-----BEGIN PGP PRIVATE KEY BLOCK-----\n",
        "# created: today\n# public key: age1\nAGE-SECRET-KEY-1DUMMY\n",
        '{\n  "type": "service_account",\n',
        '{"client_id": "1", "type": "service_account"}',
        f"# for the bastion\n\n{KEY}",
        f"-----BEGIN CERTIFICATE-----\n{'A' * 2000}\n-----END CERTIFICATE-----\n{KEY}",
        "apiVersion: v1\nclusters:\n- cluster:\n",
    ],
)
def test_a_key_that_is_written_into_an_untracked_file_hides_it(checkout, start):
    checkout.write("deep/file", "nothing of note, at some length")
    checkout.write("about.md", f"A key starts so:\n{start}")
    workspace = Workspace(checkout.root)
    assert [hidden(workspace) for _ in range(3)] == [{}] * 3
    checkout.write("deep/file", start)
    assert hidden(workspace) == {"deep/file": Reason.PRIVATE_KEY}
    assert hidden(workspace, secrecy((), ("deep/",))) == {}
    commit(checkout)
    assert hidden(workspace) == {}


@pytest.mark.parametrize("few", [0, 1000], ids=["large", "small"])
@pytest.mark.parametrize(
    "steps", ["add -N .", "add -A", "add -A; write-tree", "add -A; update-index --index-version=4"]
)
def test_staging_a_secret_does_not_show_it(checkout, monkeypatch, steps, few):
    monkeypatch.setattr(checkouts, "_FEW_FILES", few)
    for name in ("fixture", "old/fixture", "old/deep/fixture", "same/deep/fixture"):
        checkout.write(name, KEY)
    commit(checkout)
    keys = dict.fromkeys(["deploy", "old/deploy", "old/new/deep/deploy", "new/deploy"], Reason.PRIVATE_KEY)
    for name in keys:
        checkout.write(name, KEY)
    checkout.write("notes", "dummy").chmod(0o600)
    workspace = Workspace(checkout.root)
    for step in steps.split(";"):
        checkout.git(*step.split())
        assert hidden(workspace) == keys | {"notes": Reason.OWNER_ONLY}
    commit(checkout)
    assert hidden(workspace) == {}


def test_only_the_trees_that_lead_to_a_staged_file_are_read(checkout):
    for name in ("a/b/file", "a/c/file", "d/e/file"):
        checkout.write(name)
    commit(checkout)
    checkout.write("a/c/new")
    checkout.git("add", "a/c/new")
    assert set(checkouts.Checkouts(str(checkout.root)).at(str(checkout.root))._differing) == {"", "a/", "a/c/"}


def test_an_owner_only_file_is_hidden_only_where_it_stands_out(checkout):
    workspace, file = Workspace(checkout.root), checkout.write("sub/notes", "dummy")
    assert [hidden(workspace) for _ in range(2)] == [{}] * 2
    file.chmod(0o600)
    assert hidden(workspace) == {"sub/notes": Reason.OWNER_ONLY}
    (checkout.root / "README.md").chmod(0o600)
    assert hidden(checkout) == {}


@pytest.mark.parametrize(
    "layout", ["index v4", "split index", "packed", "sha256", "crlf", "subfolder", "worktree", "nested"]
)
def test_what_is_committed_is_known_in_any_layout(project, layout):
    project.git("init", "-q", *(["--object-format=sha256"] if layout == "sha256" else []))
    if layout == "nested":
        project.git("init", "-q", "app")
    project.git("config", "core.autocrlf", str(layout == "crlf"))
    for name in ("app/fixture.key", "app/fixture.pem", "app/.env.test"):
        project.write(name, b"one\r\n")
    project.write("app/tracked", KEY)
    commit(project, *(["-C", "app"] if layout == "nested" else []))
    commands = {
        "index v4": ["update-index", "--index-version=4"],
        "split index": ["update-index", "--split-index"],
        "packed": ["gc", "-q"],
        "worktree": ["worktree", "add", "-q", project.outside / "linked"],
    }
    project.git(*commands.get(layout, ["version"]))
    app = (project.outside / "linked" if layout == "worktree" else project.root) / "app"
    for name in ("fixture.pem", ".env.test"):
        (app / name).write_text("changed")
    workspace = Workspace(app if layout == "subfolder" else app.parent)
    assert sorted(map(os.path.basename, hidden(workspace))) == [".env.test", "fixture.pem"]
    assert workspace.committed(f"{app}/.env.test") == (b"one\n" if layout == "crlf" else b"one\r\n", 0o644)


def test_damaged_git_data_reveals_nothing(checkout):
    checkout.write("fixture.key", "dummy")
    commit(checkout)
    assert hidden(checkout) == {}
    for name in ("index", "HEAD"):
        file = checkout.root / ".git" / name
        whole = file.read_bytes()
        file.write_bytes(whole[:20])
        assert hidden(checkout) == {"fixture.key": Reason.DOUBTFUL}
        file.write_bytes(whole)


def test_a_pointer_fetches_no_file_from_another_repository(checkout):
    checkout.write(".env", "dummy")
    commit(checkout)
    assert Workspace(checkout.root).committed(f"{checkout.root}/.env")
    checkout.write(".git", f"gitdir: {(checkout.root / '.git').rename(checkout.outside / '.git')}\n")
    assert Workspace(checkout.root).committed(f"{checkout.root}/.env") is None


def test_the_checkout_does_not_choose_what_is_hidden(checkout):
    for name in ("test_a.py", "test_a.py.pub", "test_b.py", "test_c.py", "tests/test_d.py", "x/HEAD", "x/objects/a"):
        checkout.write(name, "dummy")
    checkout.write("x/config", "[http]\nsslKey = test_b.py\n")
    for name, target in {".env": "test_c.py", ".ssh": "tests", "a.key": "test_a.py", ".npmrc": "local"}.items():
        (checkout.root / name).symlink_to(target)
    checkout.write("app/pyvenv.cfg")
    checkout.write("app/conda-meta/x")
    commit(checkout)
    for name in ("local", "app/etc/server.key", "test_a.py", "test_c.py"):
        checkout.write(name, "changed")
    assert set(hidden(checkout)) - {".env", ".npmrc"} == {"local", "app/etc/server.key"}


def test_an_environment_under_any_name_keeps_its_certificates_but_not_the_project_in_it(checkout):
    for name in ("env/conda-meta/history", "env/ssl/cert.pem", "env/app/server.key"):
        checkout.write(name, "dummy")
    assert hidden(checkout) == {"env/app/server.key": Reason.DOUBTFUL}


def test_one_test_serves_for_files_that_only_history_has(checkout):
    checkout.write("kept.pem", "dummy")
    commit(checkout)
    checkout.write("notes", KEY)
    withholds = Workspace(checkout.root).restrictions(secrecy(("vault/",), ("gone/.env.test",))).withholds
    expected = {"gone/prod.env~": Reason.NAME, "vault/a": Reason.PATTERN, "notes": Reason.PRIVATE_KEY}
    expected |= {"gone.pem": Reason.DOUBTFUL} | dict.fromkeys(["kept.pem", "gone/.env.test", "gone/a.py"])
    assert {path: withholds(path) for path in expected} == expected
