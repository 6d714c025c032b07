"""Where jailbind keeps its own files."""

import os


def _base(variable: str, default: str) -> str:
    # The XDG specification has relative values ignored; one would land in the workspace.
    value = os.environ.get(variable, "")
    return os.path.realpath(os.path.join(value if value[:1] == "/" else os.path.expanduser(default), "jailbind"))


def state_dir() -> str:
    """Keys, pins, trust and logs. No tool can read or change it."""
    return _base("XDG_STATE_HOME", "~/.local/state")


def cache_dir() -> str:
    """Build caches and disposable copies, a folder for each workspace and tool."""
    return _base("XDG_CACHE_HOME", "~/.cache")


def package_dir() -> str:
    return os.path.dirname(os.path.dirname(os.path.realpath(__file__)))


def shipped_dir() -> str:
    """The shipped profiles: inside the package in a wheel, beside it in a checkout."""
    package = package_dir()
    packed = os.path.join(package, "profiles")
    return packed if os.path.isdir(packed) else os.path.join(os.path.dirname(package), "profiles")


def private_dir(base: str, *names: str) -> str:
    """A folder under `base`, made if need be, that other users cannot enter."""
    os.makedirs(base, 0o700, exist_ok=True)
    path = os.path.join(base, *names)
    os.makedirs(path, 0o700, exist_ok=True)
    return path
