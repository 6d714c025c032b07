"""Each profile finds its toolchain by reading files, and nothing that the workspace holds widens a grant."""

import base64
import hashlib
import os
import sys
from pathlib import Path

import pytest

from jailbind import toolchains
from jailbind.errors import JailUnavailable
from jailbind.fs.paths import beneath
from jailbind.jail.spec import Profile

LANDMARKS = {
    "python": ("bin/python", "bin/python3", "lib/python3.9/os.py"),
    "node": ("bin/node", "include/node/node.h", "lib/node_modules/npm/x"),
    "go": ("bin/go", "pkg/tool/x", "src/x"),
    "jvm": ("bin/java", "lib/modules"),
    "rust": ("bin/cargo", "lib/rustlib/x"),
    "cc": ("bin/gcc", "lib/gcc/x"),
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
        return toolchains.find(
            kind, toolchains.Search(root, root, program, Profile(name="p", **profile), folder, folder)
        )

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
    ],
)
def test_the_pinned_version_is_found_and_only_it_is_granted(project, home, find, kind, store, pin, text):
    older, wanted, other = (install(kind, home / store.format(v)) for v in ("77.9.2", "77.9.10", "77.90.1"))
    project.write(pin, text)
    secret = put(wanted / "etc/npmrc")
    found = find(kind)
    assert found.bins[0] == str(wanted / "bin")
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
    conda = install("python", base / "envs/science")
    put(home / ".conda/environments.txt", f"{base}\n{conda}\n")
    monkeypatch.setenv("CONDA_PREFIX", str(base))
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "base")
    assert find("python").bins == (str(base / "bin"),)
    project.write("environment.yml", "name: science\n")
    assert find("python").bins == (str(conda / "bin"),)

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
    assert not grants(find("python"), pipx / "lib")


@pytest.mark.parametrize("kind", ["node", "go", "jvm", "rust", "cc"])
def test_an_absolute_program_chooses_the_toolchain(home, find, kind):
    prefix = install(kind, home / "odd/place")
    found = find(kind, str(prefix / LANDMARKS[kind][0]))
    assert found.bins[0] == str(prefix / "bin") and grants(found, prefix / LANDMARKS[kind][1])


def test_a_toolchain_installed_straight_into_home_does_not_grant_its_neighbours(home, find, monkeypatch):
    install("python", home / ".local")
    monkeypatch.setenv("PATH", str(home / ".local/bin"))
    found = find("python")
    assert grants(found, home / ".local/lib/python3.9/os.py")
    assert not any(grants(found, put(home / name)) for name in (".local/share/keyrings/x", ".local/bin/deploy"))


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
        supplied = [path.read_text() for path in Path(found.support or home / "none").glob("*") if path.is_file()]
        assert "hunter2" not in repr((found.env, supplied))
    assert grants(find("jvm"), gradle)
    assert "crates.invalid" in Path(find("rust").env["CARGO_HOME"], "config.toml").read_text()


def test_a_cargo_config_above_the_project_is_granted_only_without_a_token(project, home, find, monkeypatch):
    monkeypatch.setenv("PATH", str(install("rust", home / "rust") / "bin"))
    config = put(project.base / ".cargo/config.toml", "[build]\njobs = 2\n")
    assert grants(find("rust"), config)
    put(config, '[registry]\ntoken = "hunter2"\n')
    with pytest.raises(JailUnavailable, match=r"move it to credentials\.toml"):
        find("rust")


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
    project.write(f".venv/lib/python3.{sys.version_info.minor}/site-packages/x.pth", f"{private}/lib\n")


def paths_as_versions(project, private):
    for kind in LANDMARKS:
        install(kind, private)
    for name in (".python-version", ".nvmrc", ".go-version", ".java-version", "rust-toolchain"):
        project.write(name, f"{'../' * 20}{private}\n")
    project.write("rust-toolchain.toml", f'[toolchain]\npath = "{private}"\n')
    project.write(".tool-versions", "".join(f"{name} path:{private}\n" for name in ("python", "nodejs", "rust")))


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
