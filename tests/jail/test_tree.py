"""The index of a workspace, and the changes seen in it, against a plain walk."""

import os
import random
import shutil

import pytest

from jailbind.fs import snapshots
from jailbind.kernel import inotify
from jailbind.workspace.index import Tree


def indexed(tree):
    return {path: folder.listing() for path, folder in tree.folders.items()}


def disturb(chance, *roots):
    def anywhere():
        return os.path.join(chance.choice(roots), *chance.choices("ab", k=chance.randint(1, 3)))

    path, other = anywhere(), anywhere()
    steps = [
        lambda: os.makedirs(path),
        lambda: os.makedirs(path),
        lambda: os.mknod(path),
        lambda: os.symlink("nowhere", path),
        lambda: os.rename(path, other),
        lambda: os.rename(path, other),
        lambda: os.unlink(path),
        lambda: shutil.rmtree(path),
    ]
    try:
        chance.choice(steps)()
    except OSError:
        return


@pytest.mark.parametrize("watched", [True, False], ids=["inotify", "ctime"])
def test_the_index_follows_any_series_of_changes(project, monkeypatch, watched):
    monkeypatch.setattr(inotify, "announces_changes", lambda _: watched)
    chance, root = random.Random(1), str(project.root)
    tree = Tree(root, frozenset())
    tree.refresh()
    for _ in range(1500):
        before, version = indexed(tree), tree.version
        for _ in range(chance.randint(1, 12)):
            disturb(chance, root, root, project.outside)
        tree.refresh()
        fresh = Tree(root, frozenset())
        fresh.refresh()
        assert indexed(tree) == indexed(fresh)
        assert tree.version != version or indexed(tree) == before
    tree.close()


def test_a_change_is_seen_though_its_time_is_set_back(project):
    edited, removed = project.write("a/edited", "old"), project.write("a/removed")
    project.write("a/same")
    status, before = edited.stat(), snapshots.snapshot([str(project.root)], settle=True)
    edited.write_text("new")
    os.utime(edited, ns=(status.st_atime_ns, status.st_mtime_ns))
    removed.unlink()
    project.write("b/made")
    (project.root / "empty").mkdir()
    assert snapshots.compare(before, snapshots.snapshot([str(project.root)]), str(project.root)) == {
        "created": ["b/made", "empty/"],
        "modified": ["a/edited"],
        "deleted": ["a/removed"],
    }
