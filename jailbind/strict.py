"""cattrs without its coercions. By default it makes True of "false", and of "/tmp" a list that grants "/"."""

from collections.abc import Callable, Iterator, Mapping
from types import GenericAlias
from typing import Any, Literal, get_args, get_origin

import cattrs

Location = tuple[str | int, ...]
Hook = Callable[[Any, Any], Any]

_KINDS: Mapping[Any, str] = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
    type(None): "null",
}


def _expect(value: Any, *kinds: Any) -> Any:
    if type(value) not in kinds and not (type(value) is int and float in kinds):
        found = _KINDS.get(type(value), type(value).__name__)
        remedy = "; put it in square brackets" if kinds == (list,) and type(value) is not dict else ""
        raise TypeError(f"must be {' or '.join(_KINDS[kind] for kind in kinds)}, not {found}{remedy}")
    return value


def _literal(value: object, hint: Any) -> object:
    if not any(type(value) is type(choice) and value == choice for choice in get_args(hint)):
        raise TypeError(f"must be {' or '.join(map(repr, get_args(hint)))}")
    return value


def _checked(kind: type, make: Callable[[Any], Hook]) -> Callable[[Any], Hook]:
    def factory(hint: Any) -> Hook:
        hook = make(hint)
        return lambda value, _: hook(_expect(value, kind), hint)

    return factory


def _built_on(origin: object) -> Callable[[Any], bool]:
    return lambda hint: get_origin(hint) is origin


def converter() -> cattrs.Converter:
    strict = cattrs.Converter(forbid_extra_keys=True)
    for scalar in (str, int, float, bool, type(None)):
        strict.register_structure_hook(scalar, lambda value, hint: _expect(value, hint))
    strict.register_structure_hook(str | int | None, lambda value, hint: _expect(value, *get_args(hint)))
    strict.register_structure_hook_func(_built_on(Literal), _literal)

    def sequence(hint: Any) -> Hook:
        items: Any = GenericAlias(list, get_args(hint)[:1])
        return lambda value, _: tuple(strict.structure(value, items))

    strict.register_structure_hook_factory(_built_on(tuple), _checked(list, sequence))
    strict.register_structure_hook_factory(_built_on(Mapping), _checked(dict, strict.gen_structure_mapping))
    strict.register_structure_hook_factory(
        lambda hint: hasattr(hint, "__dataclass_fields__"),
        _checked(dict, strict.gen_structure_attrs_fromdict),
    )
    return strict


def failures(error: BaseException, at: Location = ()) -> Iterator[tuple[Location, BaseException]]:
    """Each failure in a group from cattrs, with the keys and indexes that lead to it."""
    if isinstance(error, cattrs.ClassValidationError | cattrs.IterableValidationError):
        placed, rest = error.group_exceptions()
        for inner, note in placed:
            step = note.name if isinstance(note, cattrs.AttributeValidationNote) else note.index
            yield from failures(inner, (*at, step))
        for inner in rest:
            yield from failures(inner, at)
    else:
        yield at, error
