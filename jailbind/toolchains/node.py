"""Node, the project's own commands, and the stores of Corepack and Yarn."""

import os

from jailbind.fs.paths import real_path
from jailbind.jail.spec import CACHE, WORKSPACE
from jailbind.toolchains import Search, Toolchain, managers, place, prefixes, support

# process.memoryUsage() throws without /proc/self/stat, and test runners call it after each file. The alternative
# is to open /proc, and with it every command line on the host. os.networkInterfaces() throws without netlink.
_STARTUP = b"""\
const rss = () => process.resourceUsage().maxRSS * 1024;
process.memoryUsage = Object.assign(function memoryUsage() {
  const heap = require("v8").getHeapStatistics();
  const [heapTotal, heapUsed, external] = [heap.total_heap_size, heap.used_heap_size, heap.external_memory || 0];
  return { rss: rss(), heapTotal, heapUsed, external, arrayBuffers: 0 };
}, { rss });
const lo = { address: "127.0.0.1", netmask: "255.0.0.0", family: "IPv4", mac: "00:00:00:00:00:00", internal: true };
require("os").networkInterfaces = () => ({ lo: [{ ...lo, cidr: "127.0.0.1/8" }] });
"""


def _language() -> managers.Language:
    nvm, volta, nodenv = place("NVM_DIR", "~/.nvm"), place("VOLTA_HOME", "~/.volta"), place("NODENV_ROOT", "~/.nodenv")
    fnm = (place("FNM_DIR", managers.data_home("fnm")), os.path.expanduser("~/.fnm"))
    return managers.Language(
        programs=("node",),
        names=("node", "nodejs"),
        cached_as="node",
        stores=(
            (f"{nvm}/versions/node", ""),
            (f"{volta}/tools/image/node", ""),
            (f"{nodenv}/versions", ""),
            *((f"{root}/node-versions", "/installation") for root in fnm),
        ),
        pins=((".nvmrc", ""), (".node-version", ""), ("package.json", r'"volta"\s*:\s*\{[^}]*"node"\s*:\s*"([^"]+)')),
        defaults=(
            (f"{nvm}/alias/default", ""),
            (f"{volta}/tools/user/platform.json", r'"runtime"\s*:\s*"([^"]+)'),
            (f"{nodenv}/version", ""),
        ),
        variable="NODENV_VERSION",
    )


def _package_managers(search: Search) -> tuple[list[str], list[str]]:
    """The folders for PATH and the grants of those that were installed apart from Node."""
    bins, read = [], []
    for name in ("npm", "pnpm", "yarn"):
        program = next((path for path in search.on_path(name) if not managers.is_shim(path)), None)
        for real in search.operators(program) if program else ():
            bins.append(os.path.dirname(program or real))
            package = os.path.dirname(os.path.dirname(real))
            read += [real, *([package] if os.path.basename(package) in (name, "corepack") else [])]
    return bins, search.operators(*read)


def _environment(search: Search) -> tuple[dict[str, str], list[str]]:
    env = {"npm_config_update_notifier": "false", "npm_config_logs_max": "0", "YARN_ENABLE_TELEMETRY": "0"}
    if search.profile.cache:
        env["npm_config_cache"] = f"{CACHE}/npm"
    if search.profile.hosts:
        return env, []
    env |= {"npm_config_offline": "true", "COREPACK_ENABLE_NETWORK": "0"}
    corepack = place("COREPACK_HOME", f"{place('XDG_CACHE_HOME', '~/.cache')}/node/corepack")
    yarn = place("YARN_GLOBAL_FOLDER", "~/.yarn/berry")
    read = []
    for variable, folder, granted in (("COREPACK_HOME", corepack, ""), ("YARN_GLOBAL_FOLDER", yarn, "/cache")):
        if found := search.operators(folder + granted):
            env[variable] = folder
            read += found
    return env, read


def find(search: Search) -> Toolchain:
    named = (path for path in managers.candidates(_language(), search) if _is_node(path))
    if (program := next(named, None)) is None:
        return Toolchain()
    prefix = prefixes.of(program)
    read = prefixes.installation(prefix, search, ("bin/node", "lib/node_modules", "include/node"))
    bins, more = _package_managers(search)
    env, stores = _environment(search)
    commands = (WORKSPACE + path[len(search.workspace) :] for path in search.nearby("node_modules/.bin"))
    folder = None if search.profile.proc else support.furnish(search, {"startup.cjs": _STARTUP})
    return Toolchain(
        bins=(os.path.dirname(real_path(program)), *commands, *bins),
        read=(*read, *more, *stores),
        env=env,
        leading={"NODE_OPTIONS": f'--require "{folder}/startup.cjs"'} if folder else {},
        programs={"node": program},
        support=folder,
    )


def _is_node(program: str) -> bool:
    landmarks = prefixes.matching(prefixes.of(program), "include/node/node.h", "lib/node_modules", "share/nodejs")
    return real_path(program).endswith("/bin/node") and bool(landmarks or prefixes.of(program) == "/usr")
