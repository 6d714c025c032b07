"""A loaded policy as plain values and back, for the cache. Only the classes named here can come out of it."""

from typing import Any

from jailbind.jail.spec import Confinement, Credential, Limits, Profile
from jailbind.policy import model

_CLASSES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (Confinement, Credential, Limits, Profile, *vars(model).values())
    if isinstance(cls, type) and cls.__module__ in (model.__name__, Profile.__module__)
}


def flatten(value: Any) -> Any:
    """An instance becomes a list of its class's name and its fields. A policy holds no list of its own."""
    if type(value) is tuple:
        return tuple(map(flatten, value))
    if type(value).__name__ not in _CLASSES:
        return value
    names = getattr(value, "_fields", None) or value.__dataclass_fields__
    return [type(value).__name__, {name: flatten(getattr(value, name)) for name in names}]


def rebuild(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(rebuild, value))
    if type(value) is not list:
        return value
    return _CLASSES[value[0]](**{name: rebuild(field) for name, field in value[1].items()})
