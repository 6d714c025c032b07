"""Finding a language's toolchain by reading files. Nothing is run: the workspace may have supplied it.

Each toolchain is a file in profiles/toolchains. `resolver` works one out against this host, `operators_path` adds
the other programs that the operator has, and `recognise` tells which of them a project uses.
"""

from jailbind.toolchains.definitions import KINDS, CopyRules, copy_rules, profile_text

__all__ = ["KINDS", "CopyRules", "copy_rules", "profile_text"]
