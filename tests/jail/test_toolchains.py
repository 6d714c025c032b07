"""Each profile finds its toolchain by reading files, and nothing that the workspace holds widens a grant."""

import base64
import hashlib
import os
import shutil
import sys
from pathlib import Path

import pytest
from support import SITE_PACKAGES

from jailbind import toolchains
from jailbind.fs.paths import beneath
from jailbind.jail.spec import Profile
from jailbind.toolchains import definitions, resolver
from jailbind.toolchains.search import Search

LANDMARKS = {
    "python": ("bin/python", "bin/python3", "lib/python3.9/os.py"),
    "node": ("bin/node", "include/node/node.h", "lib/node_modules/npm/x"),
    "go": ("bin/go", "pkg/tool/x", "src/x"),
    "jvm": ("bin/java", "lib/modules"),
    "rust": ("bin/cargo", "lib/rustlib/x"),
    "ruby": ("bin/ruby", "lib/ruby/x"),
    "gradle": ("bin/gradle", "lib/gradle-launcher-1.jar"),
}


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def install(kind, prefix):
    for name in LANDMARKS[kind]:
        put(prefix / name)
    return prefix


def make_venv(folder, interpreter):
    put(folder / "pyvenv.cfg", f"home = {interpreter.parent}\n")
    put(folder / "lib/python3.9/site-packages/x")
    (folder / "bin").mkdir()
    (folder / "bin/python").symlink_to(interpreter)
    return folder


@pytest.fixture
def home(project, monkeypatch):
    """An operator with an empty home folder, and none of this machine's toolchains in their variables."""
    for name in os.environ.keys() - {"XDG_STATE_HOME", "XDG_CACHE_HOME", "PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    folder = project.base / "home"
    folder.mkdir()
    for name, value in {"HOME": folder, "PATH": "/usr/bin:/bin", "RUNNER_TOOL_CACHE": folder / "toolcache"}.items():
        monkeypatch.setenv(name, str(value))
    return folder


@pytest.fixture
def find(project, home):
    def find(kind, program="sh", **profile):
        root, folder = str(project.root), str(project.base / "tool")
        profile = Profile(name="p", toolchains=(kind,), **profile)
        search = Search(workspace=root, cwd=root, program=program, profile=profile, tool_folder=folder, cache=folder)
        return resolver.supply_for(search)

    return find


def grants(found, path):
    return any(beneath(os.path.realpath(path), granted) for granted in found.read)


@pytest.mark.parametrize(
    ("kind", "store", "pin", "text"),
    [
        ("python", ".pyenv/versions/{}", ".python-version", "77.9\n"),
        ("python", ".local/share/uv/python/cpython-{}-linux-x86_64-gnu", ".python-version", "# ours\n77.9\n"),
        ("python", ".asdf/installs/python/{}", ".tool-versions", "nodejs 1\npython 77.9.10\n"),
        ("python", "toolcache/Python/{}/x64", ".python-version", "77.9"),
        ("node", ".nvm/versions/node/v{}", ".nvmrc", "v77.9\n"),
        ("node", ".local/share/fnm/node-versions/v{}/installation", ".node-version", "77.9"),
        ("node", ".volta/tools/image/node/{}", "package.json", '{"volta": {"npm": "1", "node": "77.9.10"}}'),
        ("node", ".local/share/mise/installs/node/{}", "mise.toml", '[tools]\nnode = "77.9"\n'),
        ("go", "sdk/go{}", ".go-version", "77.9"),
        ("go", ".asdf/installs/golang/{}/go", ".tool-versions", "golang 77.9.10"),
        ("jvm", ".sdkman/candidates/java/{}-tem", ".sdkmanrc", "java=77.9.10-tem\n"),
        ("ruby", ".rbenv/versions/{}", ".ruby-version", "\ufeff77.9\r\n"),
        (
            "gradle",
            ".gradle/wrapper/dists/gradle-{0}-bin/a1b2/gradle-{0}",
            "gradle/wrapper/gradle-wrapper.properties",
            "distributionUrl=https\\://example.invalid/gradle-77.9.10-bin.zip\n",
        ),
    ],
)
def test_the_pinned_version_is_found_and_only_it_is_granted(project, home, find, kind, store, pin, text):
    older, wanted, other = (install(kind, home / store.format(v)) for v in ("77.9.2", "77.9.10", "77.90.1"))
    project.write(pin, text)
    secret = put(wanted / "etc/npmrc")
    found = find(kind)
    assert str(wanted / "bin") in found.bins[:2] and str(project.root / pin) in found.consulted
    assert all(grants(found, wanted / name) for name in LANDMARKS[kind])
    assert not any(grants(found, path) for path in (older / "bin", other / "bin", secret, home))


def test_a_shim_gives_way_to_the_managers_default_and_a_real_program_beats_the_pin(project, home, find, monkeypatch):
    default, newer = (install("python", home / ".pyenv/versions" / v) for v in ("3.9.1", "3.12.1"))
    put(home / ".pyenv/version", "3.9.1\n")
    monkeypatch.setenv("PATH", f"{put(home / '.pyenv/shims/python3').parent}:/usr/bin")
    assert find("python").programs["python"] == str(default / "bin/python3")
    project.write(".python-version", "3.9.1")
    monkeypatch.setenv("PATH", str(newer / "bin"))
    assert find("python").programs["python"] == str(newer / "bin/python3")


def test_environments_kept_outside_the_project_are_found(project, home, find, monkeypatch):
    base = install("python", home / "miniconda3")
    conda = install("python", base / "envs/work")
    put(home / ".conda/environments.txt", f"{base}\n{conda}\n")
    monkeypatch.setenv("CONDA_PREFIX", str(base))
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "base")
    assert find("python").bins[0] == str(base / "bin")
    project.write("environment.yml", "name: work\n")
    assert find("python").bins[0] == str(conda / "bin")

    tag = base64.urlsafe_b64encode(hashlib.sha256(bytes(project.root)).digest()).decode()[:8]
    poetry = make_venv(Path(os.environ["XDG_CACHE_HOME"], f"pypoetry/virtualenvs/w-{tag}-py3.9"), base / "bin/python")
    found = find("python")
    assert found.env["VIRTUAL_ENV"] == str(poetry)
    assert grants(found, poetry / "lib/python3.9/site-packages/x") and grants(found, base / "lib/python3.9/os.py")
    assert not grants(found, put(poetry / "pip.conf"))


def test_a_script_brings_its_own_environment(home, find, monkeypatch):
    pipx = make_venv(home / "pipx/black", install("python", home / "python") / "bin/python")
    script = put(home / ".local/bin/odd-name", f"#!{pipx}/bin/python\n")
    monkeypatch.setenv("PATH", f"{script.parent}:{install('python', home / 'other')}/bin")
    assert grants(find("python", "odd-name"), pipx / "lib")


@pytest.mark.parametrize("kind", ["node", "go", "jvm", "rust", "ruby"])
def test_an_absolute_program_chooses_the_toolchain(home, find, kind):
    prefix = install(kind, home / "odd/place")
    found = find(kind, str(prefix / LANDMARKS[kind][0]))
    assert str(prefix / "bin") in found.bins[:2] and grants(found, prefix / LANDMARKS[kind][1])


def test_a_toolchain_installed_straight_into_home_does_not_grant_its_neighbours(home, find, monkeypatch):
    install("python", home / ".local")
    monkeypatch.setenv("PATH", str(home / ".local/bin"))
    found = find("python")
    assert grants(found, home / ".local/lib/python3.9/os.py")
    assert not grants(found, put(home / ".local/share/keyrings/x"))


def test_caches_are_granted_without_the_credentials_beside_them(home, find, monkeypatch):
    prefixes = [install(kind, home / kind) for kind in ("rust", "go", "jvm", "node")]
    monkeypatch.setenv("PATH", ":".join(str(prefix / "bin") for prefix in prefixes))
    caches = {
        "rust": ".cargo/registry/cache/x",
        "go": "go/pkg/mod/cache/download/x",
        "jvm": "store/junit/x",
        "node": ".cache/node/corepack/x",
    }
    monkeypatch.setenv("COREPACK_HOME", str(home / ".cache/node/corepack"))
    secrets = [".cargo/credentials.toml", ".gradle/gradle.properties", ".npmrc", "go/pkg/mod/cache/vcs/1/config"]
    secrets = [put(home / name, "hunter2") for name in secrets]
    settings = "<localRepository>${user.home}/store</localRepository><password>hunter2</password>"
    config = '[registries.own]\nindex = "sparse+https://crates.invalid/"\ntoken = "hunter2"\n'
    secrets += [put(home / ".m2/settings.xml", settings), put(home / ".cargo/config.toml", config)]
    gradle = put(home / ".gradle/caches/modules-2/x")
    for kind, cache in caches.items():
        put(home / cache)
        found = find(kind)
        assert grants(found, home / cache), kind
        assert not any(grants(found, path) for path in secrets), kind
        supplied = [path.read_text() for folder in found.support for path in Path(folder).glob("*") if path.is_file()]
        assert "hunter2" not in repr((found.env, supplied))
    assert grants(find("jvm"), gradle)
    assert "crates.invalid" in Path(find("rust").env["CARGO_HOME"], "config.toml").read_text()


def test_a_cargo_config_above_the_project_is_granted_only_without_a_token(project, home, find, monkeypatch):
    monkeypatch.setenv("PATH", str(install("rust", home / "rust") / "bin"))
    config = put(project.base / ".cargo/config.toml", "[build]\njobs = 2\n")
    assert grants(find("rust"), config)
    put(config, '[registry]\ntoken = "hunter2"\n')
    assert not grants(found := find("rust"), config) and found.blank == (str(config),)


def link_to_a_folder_that_is_no_environment(project, private):
    (private / "bin").mkdir()
    (private / "bin/python").symlink_to(sys.executable)
    (project.root / ".venv").symlink_to(private)


def link_inside_an_environment(project, private):
    venv = make_venv(project.root / ".venv", Path(sys.executable))
    (venv / "lib64").symlink_to(private / "lib")


def link_inside_an_environment_elsewhere(project, private):
    venv = make_venv(project.outside / "planted", Path(sys.executable))
    (venv / "lib64").symlink_to(private / "lib")
    (project.root / ".venv").symlink_to(venv)


def link_inside_a_planted_interpreter(project, private):
    planted = install("python", project.outside / "planted")
    (planted / "include").symlink_to(private / "lib")
    make_venv(project.root / ".venv", planted / "bin/python")


def home_in_pyvenv_cfg(project, private):
    put(private / "bin/python3")
    put(project.root / ".venv/bin/python")
    project.write(".venv/pyvenv.cfg", f"home = {private}/bin\n")


def interpreter_that_is_a_secret(project, private):
    make_venv(project.root / ".venv", private / "lib/secret")


def path_in_a_pth_file(project, private):
    make_venv(project.root / ".venv", Path(sys.executable))
    project.write(f"{SITE_PACKAGES}/x.pth", f"{private}/lib\n")


def paths_as_versions(project, private):
    for kind in LANDMARKS:
        install(kind, private)
    for name in (".python-version", ".nvmrc", ".go-version", ".java-version", "rust-toolchain"):
        project.write(name, f"{'../' * 20}{private}\n")
    project.write("rust-toolchain.toml", f'[toolchain]\npath = "{private}"\n')
    project.write(".tool-versions", "".join(f"{name} path:{private}\n" for name in ("python", "nodejs", "rust")))


def link_to_another_projects_environment(project, private):
    shutil.rmtree(private)
    make_venv(private, Path(sys.executable))
    put(private / "lib/secret", "hunter2")
    (project.root / ".venv").symlink_to(private)


def links_as_stores(project, private):
    for name in ("node_modules", ".cargo-home", ".gomodcache", ".m2", ".cargo"):
        (project.root / name).symlink_to(private / "lib")


@pytest.mark.parametrize(
    "plant",
    [
        link_to_a_folder_that_is_no_environment,
        link_inside_an_environment,
        link_inside_an_environment_elsewhere,
        link_inside_a_planted_interpreter,
        home_in_pyvenv_cfg,
        interpreter_that_is_a_secret,
        path_in_a_pth_file,
        paths_as_versions,
        link_to_another_projects_environment,
        links_as_stores,
    ],
)
def test_the_workspace_widens_no_grant(project, plant):
    secret = put(project.outside / "private/lib/secret", "hunter2")
    plant(project, secret.parent.parent)
    assert project.unjailed(["cat", secret]).stdout == "hunter2"
    result = project.jailed(["/bin/cat", secret], f'extends = "python"\ntoolchains = {list(toolchains.KINDS)}')
    assert (result.exit_code, result.stdout) == (1, "")
    assert "Permission denied" in result.stderr


def test_a_path_entry_that_passes_through_the_workspace_is_passed_over(project, home, find, monkeypatch):
    planted = install("go", project.outside / "planted")
    (project.root / "tools").symlink_to(planted / "bin")
    (home / "shortcut").symlink_to(project.root / "tools")
    monkeypatch.setenv("PATH", str(planted / "bin"))
    assert grants(find("go"), planted / "src")
    monkeypatch.setenv("PATH", str(home / "shortcut"))
    assert not grants(find("go"), planted / "src")


def by_a_link(project, home):
    other = make_venv(home / "envs/billing", install("python", home / "python") / "bin/python")
    (project.root / ".venv").symlink_to(other)
    return other, "sh"


def by_a_version_file(project, home):
    other = make_venv(home / ".pyenv/versions/billing", install("python", home / "python") / "bin/python")
    project.write(".python-version", "billing")
    return other, "sh"


def by_a_conda_name(project, home):
    other = install("python", home / "conda/envs/billing")
    put(home / ".conda/environments.txt", f"{other}\n")
    project.write("environment.yml", "name: billing\n")
    return other, "sh"


def by_a_scripts_first_line(project, home):
    other = make_venv(home / "envs/billing", install("python", home / "python") / "bin/python")
    return other, str(put(project.root / "run", f"#!{other}/bin/python\n"))


POINTERS = [by_a_link, by_a_version_file, by_a_conda_name, by_a_scripts_first_line]


@pytest.mark.parametrize("point", POINTERS)
def test_another_environment_is_opened_only_when_the_operator_names_it(project, home, find, monkeypatch, point):
    other, program = point(project, home)
    settings = put(other / "lib/python3.9/site-packages/private/settings.py")
    found = find("python", program)
    assert not grants(found, settings) and "outside the workspace, which was not used" in found.notes[0]
    assert grants(find("python", program, system=(str(other),)), settings)
    monkeypatch.setenv("VIRTUAL_ENV", str(other))
    assert grants(found := find("python", program), settings) and not found.notes


def test_the_base_of_the_projects_environment_is_granted_without_its_packages(project, home, find):
    base = install("python", home / "conda/envs/billing")
    make_venv(project.root / ".venv", base / "bin/python")
    needed = [base / "bin/python", base / "lib/python3.9/os.py", put(base / "lib/libssl.so.3")]
    private = [put(base / "lib/python3.9/site-packages/settings.py"), put(base / "bin/deploy")]
    found = find("python")
    assert all(grants(found, path) for path in needed) and not any(grants(found, path) for path in private)
    assert found.listed == (str(base / "lib/python3.9"),)


def test_a_model_is_told_of_an_environment_that_was_passed_over(project):
    (project.root / ".venv").symlink_to(make_venv(project.outside / "billing", Path(sys.executable)))
    said = project.jailed(["true"], 'extends = "python"').for_model()
    assert "[jailbind: .venv leads to a Python environment outside" in said and str(project.outside) not in said


def test_a_new_environment_is_used_by_the_next_call(project):
    binder, prefix = project.binder(), ["python", "-c", "import sys; print(sys.prefix)"]
    assert binder.execute("python", prefix).stdout.strip() == sys.prefix
    make_venv(project.root / ".venv", Path(os.path.realpath(sys.executable)))
    assert binder.execute("python", prefix).stdout.strip() == str(project.root / ".venv")


@pytest.mark.parametrize("folder", ["", "bin", ".local/bin", "scripts"])
def test_a_folder_on_path_shows_its_programs_and_nothing_else_of_home(home, find, monkeypatch, folder):
    program = put(home / folder / "tool")
    private = [home / name for name in ("lib/diary", "share/x", ".ssh/id", ".local/share/x", f"{folder or '.'}/notes")]
    for path in private:
        put(path).chmod(0o644)
    monkeypatch.setenv("PATH", str(home / folder))
    found = find("cc")
    assert grants(found, program) and not any(grants(found, path) for path in private)


def test_a_program_on_path_brings_its_installation_but_not_its_settings(home, find, monkeypatch):
    prefix = home / "opt/tool"
    needed = [put(prefix / name) for name in ("bin/tool", "lib/libtool.so", "libexec/helper", "share/tool/data")]
    (home / "bin").mkdir()
    (home / "bin/tool").symlink_to(needed[0])
    monkeypatch.setenv("PATH", str(home / "bin"))
    found = find("cc")
    assert all(grants(found, path) for path in needed) and not grants(found, put(prefix / "etc/token"))


def test_configuration_above_the_workspace_is_granted_unless_it_holds_a_credential(project, home, find):
    above = put(project.base / "pyproject.toml", '[project]\nkeywords = ["a"]\n')
    assert grants(find("python"), above)
    put(above, '[[tool.uv.index]]\nurl = "https://me:hunter2@example.invalid"\n')
    found = find("python")
    assert not grants(found, above) and found.notes[0].startswith("../pyproject.toml was withheld")


@pytest.mark.parametrize(
    ("kind", "variable", "store", "left", "installed"),
    [
        ("rust", "CARGO_HOME", ".cargo-home", ".package-cache", "registry/cache/index/a-1.crate"),
        ("go", "GOMODCACHE", ".gomodcache", "cache/lock", "example.invalid/a@v1/a.go"),
        ("ruby", "BUNDLE_PATH", "vendor/bundle", "ruby/3.1.0/lock", "ruby/3.1.0/specifications/a-1.gemspec"),
    ],
)
def test_what_a_failed_install_left_is_not_taken_for_a_store(
    project, home, find, kind, variable, store, left, installed
):
    program = str(install(kind, home / kind) / LANDMARKS[kind][0])
    project.write(f"{store}/{left}")
    assert find(kind, program).env.get(variable) != str(project.root / store)
    project.write(f"{store}/{installed}")
    assert find(kind, program).env[variable] == str(project.root / store)


def test_a_toolchain_file_with_an_unknown_key_is_an_error():
    with pytest.raises(TypeError, match="landmark"):
        definitions.parse("odd", {"program": {"landmark": []}})
