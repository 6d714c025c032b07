"""Settings for Maven that name the operator's local repository, and none of their passwords."""

import html
import os
import re

from jailbind.jail import places
from jailbind.jail.facts import Supply
from jailbind.toolchains import prefixes, resolver, support
from jailbind.toolchains.definitions import Definition
from jailbind.toolchains.search import Search

# Maven distrusts an artifact that came from a repository which its settings do not name, and ours name none.
_ANY_ORIGIN = "-Daether.enhancedLocalRepository.trackingFilename=_any.repositories"
# Maven starts the JDK's own java, and not the script on PATH.
_PRIVATE_FOLDERS = places.parse("-Djava.io.tmpdir={scratch} -Duser.home={scratch}")
# Maven's usual log format, which it reads from beside its settings.
_LOGGING = "".join(
    f"org.slf4j.simpleLogger.{line}\n"
    for line in """
    showThreadName=false showLogName=false logFile=System.out cacheOutputStream=true levelInBrackets=true
    warnLevelString=WARNING
    """.split()
)


def _repository(search: Search) -> tuple[str, list[str]]:
    if store := search.own_store(".m2/repository", ("org/apache/maven/plugins/*/*/*.jar",)):
        return store, []
    settings = re.sub(r"(?s)<!--.*?-->", "", search.text(f"{search.home}/.m2/settings.xml"))
    named = re.search(r"-Dmaven\.repo\.local=(/\S+)", os.environ.get("MAVEN_OPTS", "")) or re.search(
        r"<localRepository>\s*(/.*?)\s*</localRepository>", settings.replace("${user.home}", search.home)
    )
    # Not one that is ~/.m2 itself.
    folder = named[1] if named and not search.exists(f"{named[1]}/settings.xml") else f"{search.home}/.m2/repository"
    read = search.operators(folder)
    return folder if read else "${env.XDG_CACHE_HOME}/m2" if search.profile.cache else "${user.home}/m2", read


def find(definition: Definition, search: Search) -> Supply | None:
    found = resolver.first_installation(definition, search) or Supply()
    repository, read = _repository(search)
    if prefix := search.folder("prefix"):
        read += prefixes.parts(f"{prefix}/conf", search, "m2.conf")
    settings = f"<settings><localRepository>{html.escape(repository)}</localRepository></settings>\n"
    entries = {"settings.xml": os.fsencode(settings), "logging/simplelogger.properties": _LOGGING.encode()}
    folder = support.furnish(search, entries)
    options = places.join(f"-Dmaven.conf={folder} {_ANY_ORIGIN} ", _PRIVATE_FOLDERS)
    return resolver.merged(found, Supply(read=tuple(read), support=(folder,), leading={"MAVEN_OPTS": options}))
