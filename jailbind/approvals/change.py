from jailbind.fs.change import LARGEST_CHANGE, Change, digest, read_file

__all__ = ["LARGEST_CHANGE", "Change", "digest", "read_file"]
