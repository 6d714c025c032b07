"""A `java` that has scratch for its home and its temporary folder.

JAVA_TOOL_OPTIONS would do that too, but every JVM reports it on stderr, and tests compare their children's stderr.
"""

import os
import shlex

from jailbind.jail import places
from jailbind.jail.facts import Supply
from jailbind.toolchains import resolver, support
from jailbind.toolchains.definitions import Definition
from jailbind.toolchains.search import Search

OPTIONS = places.parse("-Djava.io.tmpdir={scratch} -Duser.home={scratch}")


def find(definition: Definition, search: Search) -> Supply | None:
    if (found := resolver.first_installation(definition, search)) is None or not search.profile.scratch:
        return found
    java = shlex.quote(f"{search.folder('prefix')}/bin/java")
    script = f'#!/bin/sh\nexec {java} ${{TMPDIR:+"-Djava.io.tmpdir=$TMPDIR"}} ${{HOME:+"-Duser.home=$HOME"}} "$@"\n'
    folder = support.furnish(search, {"java": os.fsencode(script)})
    return resolver.merged(Supply(bins=(folder,), support=(folder,)), found)
