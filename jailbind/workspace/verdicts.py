"""Which folders of a large tree need no second look, kept for the next process."""

from collections.abc import Mapping

from jailbind.fs.listing import Folder
from jailbind.workspace import stored

# A folder's stamp, whether its names say nothing, and its files that git does not vouch for.
Verdict = tuple[tuple[int, int], bool, list[str]]


class Verdicts:
    """They follow from a folder's listing, from `rules` and from `grounds`. Content and modes are not among them."""

    def __init__(self, root: str, rules: object, grounds: object) -> None:
        self._key, self._grounds = ("verdicts", root, rules), grounds
        found = stored.load(self._key)
        self._known: dict[str, Verdict] = found["folders"] if found and found["grounds"] == grounds else {}
        self._unstored = 0

    def of(self, path: str, folder: Folder) -> Verdict | None:
        found = self._known.get(path)
        return found if found and found[0] == folder.stamp else None

    def add(self, path: str, folder: Folder, is_plain: bool, unvouched: list[str]) -> None:
        if folder.stamp:
            self._known[path] = folder.stamp, is_plain, unvouched
            self._unstored += 1 + len(folder.files)

    def store(self, folders: Mapping[str, Folder]) -> None:
        if self._unstored >= stored.WORTH_STORING:
            kept = {path: verdict for path, verdict in self._known.items() if path in folders}
            stored.save(self._key, {"grounds": self._grounds, "folders": kept})
