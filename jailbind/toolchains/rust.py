"""rustup or a plain installation, with a CARGO_HOME that has the operator's crates and none of their tokens."""

import json
import os
import re
import tomllib
from typing import Any

from jailbind.errors import JailUnavailable
from jailbind.fs.locations import cache_dir
from jailbind.fs.paths import ancestors
from jailbind.fs.programs import is_program
from jailbind.jail.spec import CACHE
from jailbind.toolchains import Search, Toolchain, managers, place, prefixes, support, text_of

_LANGUAGE = managers.Language(programs=("cargo",), names=("rust",), cached_as="rust")
_CONFIG_NAMES = ("config", "config.toml")
# In comments too, since the file would be granted whole.
_CREDENTIAL = re.compile(r"""(?:token|secret|passw|key)[\w-]*["']?\s*=|://(?!git@)[^/\s]*@|://\S*\?""", re.IGNORECASE)
# Read where they are. What cargo unpacks from them goes to the tool's cache, since it may not be there yet.
_DOWNLOADS, _UNPACKED = ("registry/index", "registry/cache", "git/db"), ("registry/src", "git/checkouts")


def _table(path: str, name: str) -> dict[str, Any]:
    try:
        table = tomllib.loads(text_of(path)).get(name)
    except (ValueError, RecursionError):
        return {}
    return table if isinstance(table, dict) else {}


def _sources_only(config: str) -> bytes:
    """Where crates come from. cargo names the folders of its cache after that, so it must know."""
    lines = [
        f"{name}.{json.dumps(source)}.{key} = {json.dumps(value)}\n"
        for name in ("source", "registries")
        for source, table in _table(config, name).items()
        if isinstance(table, dict)
        for key, value in table.items()
        if key in ("index", "registry", "replace-with", "directory", "local-registry")
    ]
    return "".join(line for line in lines if not _CREDENTIAL.search(line.partition(" = ")[2])).encode()


def _configs_above(search: Search) -> list[str]:
    """cargo reads the configuration of each folder above its own, and gives up if it cannot."""
    start = cache_dir() if search.profile.workspace == "copy" else os.path.dirname(search.workspace)
    found = search.operators(*(f"{folder}/.cargo/{name}" for folder in ancestors(start) for name in _CONFIG_NAMES))
    if any(_CREDENTIAL.search(text_of(path)) for path in found):
        raise JailUnavailable(
            "cargo must read a .cargo/config.toml above the project, and that holds a credential; "
            "move it to credentials.toml beside it, which no tool can read"
        )
    return found


def _cargo_home(search: Search, cargo_home: str, above: list[str]) -> tuple[str, list[str]]:
    linked = _DOWNLOADS if search.profile.cache else _DOWNLOADS + _UNPACKED
    entries: dict[str, bytes | str] = {}
    for name in ("bin", *linked):
        entries.update((name, path) for path in search.operators(f"{cargo_home}/{name}"))
    for config in search.operators(*(f"{cargo_home}/{name}" for name in _CONFIG_NAMES))[:1]:
        if config not in above:
            entries["config.toml"] = _sources_only(config) if _CREDENTIAL.search(text_of(config)) else config
    read = [path for path in entries.values() if isinstance(path, str)]
    if search.profile.cache:
        # The cache itself: a folder in it would have to be made, where the tool could have left a link.
        entries |= dict.fromkeys(_UNPACKED, search.cache)
    return support.furnish(search, entries), read


def _rustup(search: Search) -> tuple[list[str], dict[str, str]]:
    """rustup picks the toolchain itself, in the jail, among those that the operator has installed."""
    root = place("RUSTUP_HOME", "~/.rustup")
    read = search.operators(f"{root}/settings.toml", f"{root}/toolchains")
    # `rustup toolchain link` makes one that lies elsewhere.
    for toolchain in search.operators(*filter(os.path.islink, prefixes.matching(root, "toolchains/*"))):
        read += prefixes.installation(toolchain, search, ("lib/rustlib",))
    env = {"RUSTUP_HOME": root, "RUSTUP_AUTO_INSTALL": "0"}
    # An override is recorded by path, which a copy does not have.
    overrides = _table(f"{root}/settings.toml", "overrides")
    chosen = [os.environ.get("RUSTUP_TOOLCHAIN"), *(overrides.get(path[:-1]) for path in search.nearby(""))]
    if name := next(filter(None, chosen), None):
        env["RUSTUP_TOOLCHAIN"] = str(name)
    return read, env


def _is_proxy(program: str) -> bool:
    rustup = f"{os.path.dirname(program)}/rustup"
    return is_program(rustup) and os.path.samefile(program, rustup)


def find(search: Search) -> Toolchain:
    cargo_home = place("CARGO_HOME", "~/.cargo")
    for program in filter(is_program, (*managers.candidates(_LANGUAGE, search), f"{cargo_home}/bin/cargo")):
        if _is_proxy(program) and search.operators(program):
            read, env = _rustup(search)
            read += search.operators(*(f"{os.path.dirname(program)}/{name}" for name in ("cargo", "rustc", "rustdoc")))
            break
        if os.path.isdir(f"{prefixes.of(program)}/lib/rustlib"):
            own = ("bin/cargo*", "bin/rust*", "lib/rustlib", "lib/librustc*", "lib/libstd-*", "lib/libLLVM*")
            read, env = prefixes.installation(prefixes.of(program), search, own), {}
            break
    else:
        return Toolchain()
    above = _configs_above(search)
    folder, more = None, list[str]()
    if not (store := search.own_store(".cargo-home")):
        folder, more = _cargo_home(search, cargo_home, above)
    # sccache and the like are servers outside the jail.
    env |= {"CARGO_HOME": store or folder or "", "CARGO_TARGET_DIR": f"{CACHE}/target", "RUSTC_WRAPPER": ""}
    if not search.profile.hosts:
        env["CARGO_NET_OFFLINE"] = "true"
    return Toolchain(bins=(os.path.dirname(program),), read=(*read, *above, *more), env=env, support=folder)
