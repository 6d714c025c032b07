"""`{name}` placeholders in argv, stdin, paths and env, as a policy may write them."""

from collections.abc import Collection

from jailbind.jail import places
from jailbind.jail.places import Template


def parse(text: str, names: Collection[str]) -> Template:
    """Raises ValueError for a placeholder that is not among `names`."""
    if "\0" in text:
        raise ValueError("holds a NUL character; remove it")
    for found in places.PLACEHOLDER.finditer(text):
        # ${NAME} is a shell's own.
        if found[2] and found[2] not in names and not text.endswith("$", 0, found.start()):
            raise ValueError(f"{found[0]} means nothing here; declare it, or write {{{found[0]}}} for plain braces")
    return places.parse(text, names)


def arguments(template: Template) -> tuple[str, ...]:
    """The arguments that a template names. No argument has the name of a place."""
    return tuple(name for name in places.names(template) if name not in places.PLACES)
