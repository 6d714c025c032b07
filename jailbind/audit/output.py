"""Writing the file that an audit command makes, without losing one that is there."""

import os
import stat

from jailbind.errors import JailbindError
from jailbind.fs.files import replace_file


def check_free(path: str, replace: bool, remedy: str = "--force replaces it") -> None:
    """Call it before a long run, too."""
    if not path or not os.path.isdir(os.path.dirname(path) or "."):
        raise JailbindError(f"{path}: its folder does not exist")
    if not os.path.lexists(path):
        return
    if not stat.S_ISREG(os.lstat(path).st_mode):
        raise JailbindError(f"{path}: is not a regular file")
    if not replace:
        raise JailbindError(f"{path}: exists; {remedy}")


def write(path: str, content: bytes, replace: bool) -> None:
    check_free(path, replace)
    if os.path.lexists(path):
        mode = stat.S_IMODE(os.lstat(path).st_mode)
        replace_file(path, content)
        os.chmod(path, mode)
        return
    with open(path, "xb") as file:
        try:
            file.write(content)
            file.flush()
        except OSError:
            os.unlink(path)  # Half a profile could load, and mean something else.
            raise
