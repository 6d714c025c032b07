import os
import sys

# `python -m` puts the working folder first on the path, and that is usually the workspace.
if not sys.flags.safe_path and sys.path[0] == os.getcwd():
    del sys.path[0]

from jailbind.cli import main

sys.exit(main())
