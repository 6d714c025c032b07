"""Run as `python -I -S`, so that neither the workspace nor the environment can supply a module."""

import sys

# Appended, so that the standard library comes first. They hold jailbind and the proxy's libraries.
sys.path += sys.argv[2:]

from jailbind.proxy.parent import main

main(agent=int(sys.argv[1]))
