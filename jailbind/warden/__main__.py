"""Run as `python -I -S`, so that neither the workspace nor the environment can supply a module."""

import sys

# Appended, so that the standard library comes first. They hold jailbind and psutil.
sys.path += sys.argv[3:]

from jailbind.warden.keeper import main

main(agent=int(sys.argv[1]), temp=sys.argv[2])
