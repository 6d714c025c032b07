"""The libraries that only some commands need."""

import importlib.util

from jailbind.errors import JailbindError


def require(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise JailbindError(f"this command needs the {extra} extra: in jailbind's checkout, pip install '.[{extra}]'")
