"""Where paths lead, and which lie in which."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container, Iterator

# The kernel follows no more in one path.
MOST_LINKS = 40
_PATH_MAX = 4096


def beneath(path: str, root: str) -> bool:
    """Whether `path` is `root` or lies in it, by whole components. Both are resolved paths."""
    return path == root or path.startswith(root if root == "/" else root + "/")


def ancestors(folder: str) -> "Iterator[str]":
    """The folder and each above it. The root comes as "", so that a slash and a name can follow any of them."""
    while folder != "/":
        yield folder
        folder = os.path.dirname(folder)
    yield ""


class Way:
    """Where an absolute path leads, with every link that it passes."""

    def __init__(self, end: str, links: list[str]) -> None:
        self.end, self.links = end, links


def follow(path: str, stop_in: str | None = None) -> Way:
    """Unlike realpath it does not recurse, which a checkout's chain of links could overflow.

    Past the kernel's limits on links or length it goes no further, so the end is one that nothing can open.
    It also ends as soon as it enters the folder `stop_in`.
    """
    real, steps, links = "", path.split("/")[::-1], list[str]()
    # readlink fails on a longer path, where a link would pass for a folder that `..` leads back out of.
    while steps and len(os.fsencode(real)) < _PATH_MAX:
        step = steps.pop()
        if step == "..":
            real = real.rpartition("/")[0]
        elif step not in ("", "."):
            entry = f"{real}/{step}"
            if stop_in and beneath(entry, stop_in):
                return Way(entry, links)
            try:
                target = os.readlink(entry)
            except OSError:
                target = None
            if target is None or len(links) > MOST_LINKS:
                real = entry
            else:
                links.append(entry)
                real = "" if target.startswith("/") else real
                steps += target.split("/")[::-1]
    return Way(real or "/", links)


def real_path(path: str) -> str:
    """realpath, for a path that the workspace has a say in."""
    return follow(path if path[:1] == "/" else f"{os.getcwd()}/{path}").end


def lies_under(path: str, roots: "Container[str]") -> bool:
    """`beneath`, for many roots at once."""
    while path and path not in roots:
        path = path.rpartition("/")[0]
    return bool(path) or "/" in roots
