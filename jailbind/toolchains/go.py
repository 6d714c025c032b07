"""GOROOT and the module cache."""

import os

from jailbind.jail.spec import CACHE
from jailbind.toolchains import Search, Toolchain, managers, place, prefixes, text_of

# Not all of pkg: where GOROOT is also GOPATH, the module cache is in it.
_ROOT_PARTS = ("api", "doc", "misc", "pkg/include", "pkg/*_*", "src", "test", "go.env", "VERSION")
# These change what is built. GOPROXY and GOAUTH can hold credentials.
_CARRIED = ("GOFLAGS", "GOEXPERIMENT", "CGO_ENABLED", "GOPRIVATE", "GONOSUMDB", "GOTOOLCHAIN")


def _language() -> managers.Language:
    return managers.Language(
        programs=("go",),
        names=("go", "golang"),
        cached_as="go",
        stores=((f"{place('GOENV_ROOT', '~/.goenv')}/versions", ""), (os.path.expanduser("~/sdk"), "")),
        pins=((".go-version", ""),),
        defaults=((f"{place('GOENV_ROOT', '~/.goenv')}/version", ""),),
    )


def _settings() -> dict[str, str]:
    """What `go env -w` has saved, under the operator's variables."""
    saved = text_of(place("GOENV", f"{place('XDG_CONFIG_HOME', '~/.config')}/go/env"))
    pairs = (line.partition("=")[::2] for line in saved.splitlines())
    return {name: value for name, value in (*pairs, *os.environ.items()) if value}


def _modules(search: Search, settings: dict[str, str]) -> tuple[str, list[str]]:
    if store := search.own_store(".gomodcache"):
        return store, []
    gopath = settings.get("GOPATH", os.path.expanduser("~/go")).partition(":")[0]
    folder = settings.get("GOMODCACHE", f"{gopath}/pkg/mod")
    if not os.path.isdir(f"{folder}/cache/download"):
        return f"{CACHE}/go-mod", []
    # Not cache/vcs: its clones remember the addresses that they came from, passwords included.
    return folder, search.operators(*prefixes.matching(folder, "*.*", "*@*", "cache/download"))


def find(search: Search) -> Toolchain:
    settings = _settings()
    chosen = [f"{settings['GOROOT']}/bin/go"] if settings.get("GOROOT", "").startswith("/") else []
    found = (*managers.candidates(_language(), search, chosen), "/usr/local/go/bin/go")
    if not (program := next((path for path in found if os.path.isdir(f"{prefixes.of(path)}/pkg/tool")), None)):
        return Toolchain()
    root = prefixes.of(program)
    modules, read = _modules(search, settings)
    env = {name: settings[name] for name in _CARRIED if name in settings}
    env |= {"GOROOT": root, "GOMODCACHE": modules, "GOCACHE": f"{CACHE}/go-build"}
    # With a new HOME each call, go would start its telemetry process each time. This marks it as started.
    env["GO_TELEMETRY_CHILD"] = "2"
    if not search.profile.hosts:
        env["GOPROXY"] = "off"
    read += prefixes.installation(root, search, ("bin/go", "bin/gofmt", "pkg/tool"), _ROOT_PARTS)
    return Toolchain(bins=(f"{root}/bin",), read=tuple(read), env=env)
