"""Pathspecs that keep git away from every hidden file, and from those that only its history has."""

from jailbind.jail import secrets
from jailbind.jail.spec import Profile
from jailbind.jail.tree import Tree
from jailbind.places import beneath


def pathspecs(tree: Tree, hidden: set[str], profile: Profile, cwd: str) -> list[str]:
    root = tree.root
    shown = [
        f"{path}/{name}"[len(root) + 1 :]
        for path, folder in tree.folders.items()
        for name in folder.files
        if (".env" in name or profile.reveal) and f"{path}/{name}" not in hidden
    ]
    # A pattern cannot spare a template, so it is used only where there is none to spare.
    globs = [
        secrets.anchored(glob)
        for glob in (*secrets.COMMON_GLOBS, *profile.hide)
        if not any(map(secrets.compile_globs([glob]).fullmatch, shown))
    ]
    found = sorted(path[len(root) + 1 :] for path in hidden if beneath(path, root))
    matched = secrets.compile_globs(globs).fullmatch
    up = "../" * cwd[len(root) :].count("/")
    return [
        *(f":(exclude,glob){up}{glob}{tail}" for glob in globs for tail in ("", "/**")),
        *(f":(exclude,literal){up}{path}" for path in found if not (matched(path) or secrets.enters_git(path))),
    ]
