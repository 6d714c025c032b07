"""The tree that each folder would be committed as, which git notes in its index. No I/O."""

import re

_NODE = re.compile(rb"([^\0]*)\0(-?\d+) (\d+)\n").match


def tree_ids(index: bytes, after: int, oid_bytes: int) -> dict[bytes, bytes]:
    """In hex, by the folder's path, which is empty or ends with a slash. `after` lies in the last entry's name.

    git drops the id of a folder when something beneath it is staged.
    """
    found: dict[bytes, bytes] = {}
    if (at := index.find(b"TREE", index.find(b"\0", after))) < 0:
        return found
    # Each node comes before its children, so this holds a parent once for each child that is still to come.
    parents, at = [b""], at + 8
    while parents and (node := _NODE(index, at)):
        path, at = (parents.pop() + node[1] + b"/").removeprefix(b"/"), node.end()
        if not node[2].startswith(b"-"):
            found[path], at = index[at : at + oid_bytes].hex().encode(), at + oid_bytes
        if len(node[3]) > 7 or len(parents) + int(node[3]) > len(index):
            return {}
        parents += [path] * int(node[3])
    return found
