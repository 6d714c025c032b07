import pytest

from jailbind import Binder, PolicyError

POLICY = """
    version = 1
    hide = ["private"]
    tools.read = { id = 1, profile = "reader", argv = ["cat", "--", "{path}"], args.path = { type = "path" } }
"""


@pytest.fixture
def trusted(project):
    project.write("api/private/db.yaml", "secret")
    policy = project.write("jailbind.toml", POLICY)
    assert project.cli("trust", "--yes").returncode == 0
    return policy


def test_a_policy_wide_hide_holds_for_tools_and_for_exec(project, trusted):
    assert project.unjailed(["cat", "api/private/db.yaml"]).stdout == "secret"
    with Binder(project.root) as binder:
        assert binder.dispatch("read", {"path": "api/private/db.yaml"}).error == "path_not_allowed"
        result = binder.execute("process", ["cat", "api/private/db.yaml"])
    assert (result.stdout, result.exit_code) == ("", 1) and "api/private" in result.withheld[0]


def test_the_embedded_policy_never_stands_in_for_a_trusted_one(project, trusted):
    with pytest.raises(PolicyError, match=f"pass --workspace {project.root}"):
        Binder(project.root / "api")
    trusted.unlink()
    for folder in (project.root, project.root / "api"):
        with pytest.raises(PolicyError, match="is now missing"):
            Binder(folder)
    assert project.cli("trust", "--revoke").returncode == 0
    assert project.binder().dispatch("read_repo_file", {"path": "api/private/db.yaml"}).stdout == "secret"


def test_trust_shows_what_has_changed(project, trusted):
    assert "has changed" not in project.cli("trust", "--yes").stdout
    trusted.write_text(trusted.read_text().replace('["private"]', "[]"))
    shown = project.cli("trust", "--yes").stdout.splitlines()
    assert '-hide = ["private"]' in shown and "+hide = []" in shown


@pytest.mark.parametrize("key", ["system", "read"])
def test_a_path_through_a_link_in_the_workspace_is_shown_and_grants_nothing(project, key):
    (project.outside / "note").write_text("outside")
    (project.root / "sdk").symlink_to(project.outside)
    (project.base / "way").symlink_to(project.root)
    profile = f'extends = "process"\n{key} = ["{project.base}/way/sdk"]'
    project.write("jailbind.toml", f"version = 1\n[profiles.p]\n{profile}")
    assert f"would move a grant: {project.base}/way/sdk" in project.cli("trust", "--yes").stdout
    assert project.jailed(["cat", "sdk/note"], profile).error == "jail_unavailable"
    assert project.jailed(["cat", "sdk/note"], f'extends = "process"\n{key} = ["{project.outside}"]').ok


def test_a_place_that_the_profile_lacks_is_a_load_error(project):
    tool = 'tools.t = { id = 1, profile = "%s", argv = ["echo", "before-{cache}/out"] }'
    with pytest.raises(PolicyError, match=r"has no \{cache\}"):
        project.binder(tool % "reader")
    assert project.binder(tool % "process").dispatch("t").stdout.endswith("/out\n")
    assert project.receipts()[0]["argv"] == ["echo", "before-{scratch}/out"]
