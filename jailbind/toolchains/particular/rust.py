"""rustup, and a CARGO_HOME that has the operator's crates and none of their tokens."""

import json
import os
import tomllib
from typing import Any

from jailbind.jail.facts import Supply
from jailbind.toolchains import prefixes, resolver, support
from jailbind.toolchains.definitions import Definition
from jailbind.toolchains.search import Search

_CONFIG_NAMES = ("config", "config.toml")
# Read where they are. What cargo unpacks from them goes to the tool's cache, since it may not be there yet.
_DOWNLOADS, _UNPACKED = ("registry/index", "registry/cache", "git/db"), ("registry/src", "git/checkouts")


def _table(text: str, name: str) -> dict[str, Any]:
    try:
        table = tomllib.loads(text).get(name)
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
    return "".join(line for line in lines if not support.holds_credential(line.partition(" = ")[2])).encode()


def _cargo_home(search: Search) -> Supply:
    if store := search.own_store(".cargo-home", ("registry/cache/*/*.crate", "git/checkouts/*/*")):
        return Supply(env={"CARGO_HOME": store})
    cargo_home = search.folder("cargo")
    entries: dict[str, bytes | str] = {}
    for name in ("bin", *_DOWNLOADS, *(() if search.cache else _UNPACKED)):
        entries.update((name, path) for path in search.operators(f"{cargo_home}/{name}"))
    for config in search.operators(*(f"{cargo_home}/{name}" for name in _CONFIG_NAMES))[:1]:
        if support.holds_credential(text := search.text(config)):
            entries["config.toml"] = _sources_only(text)
        # cargo would read one that lies above the project twice, and join its lists.
        elif config not in search.operators(*search.above(*(f".cargo/{name}" for name in _CONFIG_NAMES))):
            entries["config.toml"] = config
    read = tuple(path for path in entries.values() if isinstance(path, str))
    if search.cache:
        # The cache itself: a folder in it would have to be made, where the tool could have left a link.
        entries |= dict.fromkeys(_UNPACKED, search.cache)
    folder = support.furnish(search, entries)
    return Supply(read=read, support=(folder,), env={"CARGO_HOME": folder})


def _rustup(program: str, search: Search) -> Supply | None:
    """rustup picks the toolchain itself, in the jail, among those that the operator has installed."""
    folder, root = os.path.dirname(program), search.folder("rustup")
    if not (search.operators(f"{folder}/rustup") and os.path.samefile(program, f"{folder}/rustup")):
        return None
    proxies = (f"{folder}/{name}" for name in ("cargo", "rustc", "rustdoc"))
    read = search.operators(f"{root}/settings.toml", f"{root}/toolchains", *proxies)
    # `rustup toolchain link` makes one that lies elsewhere.
    for toolchain in search.operators(*filter(os.path.islink, search.matching(root, "toolchains/*"))):
        read += prefixes.installation(toolchain, search, ("lib/rustlib",))
    env = {"RUSTUP_HOME": root, "RUSTUP_AUTO_INSTALL": "0"}
    # An override is recorded by path, which a copy does not have.
    overrides = _table(search.text(f"{root}/settings.toml"), "overrides")
    chosen = [os.environ.get("RUSTUP_TOOLCHAIN"), *(overrides.get(path[:-1]) for path in search.nearby(""))]
    if name := next(filter(None, chosen), None):
        env["RUSTUP_TOOLCHAIN"] = str(name)
    return Supply(bins=(folder,), read=tuple(read), env=env)


def find(definition: Definition, search: Search) -> Supply | None:
    for program in resolver.candidates(definition, search):
        if found := _rustup(program, search) or resolver.installation(definition, program, search):
            return resolver.merged(found, _cargo_home(search))
    return None
