"""C and C++ compilers and build tools that are installed apart from the system's."""

import os
import re

from jailbind.fs.paths import real_path
from jailbind.fs.programs import SYSTEM_PATH
from jailbind.toolchains import Search, Toolchain, managers, prefixes

_TOOLS = ("cc", "c++", "gcc", "g++", "clang", "make", "cmake", "ninja", "pkg-config")
_LANDMARKS = ("lib/gcc", "lib64/gcc", "lib/clang", "share/cmake*", "conda-meta")
_COMPILER = re.compile(r"[\w./+-]+").fullmatch
_CACHING = ("ccache", "sccache", "distcc")


def find(search: Search) -> Toolchain:
    # One word only: `ccache gcc` needs a cache outside the jail.
    env = {name: value for name in ("CC", "CXX") if _COMPILER(value := os.environ.get(name, ""))}
    bins, read = [], []
    for name in (search.program, *env.values(), *_TOOLS):
        for program in [name] if name.startswith("/") else search.on_path(name):
            if managers.is_shim(program) or os.path.basename(real_path(program)) in _CACHING:
                continue
            prefix, folder = prefixes.of(program), os.path.dirname(program)
            if folder not in SYSTEM_PATH and search.operators(program) and prefixes.matching(prefix, *_LANDMARKS):
                own = (f"bin/{os.path.basename(real_path(program))}", "lib/gcc", "libexec/gcc", "share/cmake*")
                read += prefixes.installation(prefix, search, own, ("*-linux-gnu",))
                bins.append(os.path.dirname(real_path(program)) if prefixes.is_shared(prefix, search) else folder)
            break
    return Toolchain(bins=tuple(bins), read=tuple(read), env=env)
