"""A JDK, Maven and Gradle, with their dependency caches but not their settings, which hold passwords."""

import html
import os
import re

from jailbind.jail.spec import CACHE
from jailbind.protocol import SCRATCH
from jailbind.toolchains import Search, Toolchain, home, managers, place, prefixes, support, text_of

_JDK_PARTS = ("release", "jre", "jmods", "conf/*.properties", "conf/security", "conf/management/management.properties")
# Distributions move a JDK's configuration to /etc. JMX passwords are kept in management/.
_ETC_PARTS = ("*.properties", "*.cfg", "security", "jfr", "management/management.properties")
# Java takes its home from the user database and its temporary folder from nowhere, whatever HOME and TMPDIR say.
_OPTIONS = f'-Djava.io.tmpdir="{SCRATCH}" -Duser.home="{SCRATCH}" -XX:-UsePerfData'
# Maven distrusts an artifact that came from a repository which its settings do not name, and ours name none.
_ANY_ORIGIN = "-Daether.enhancedLocalRepository.trackingFilename=_any.repositories"
# Maven's usual log format, which it reads from beside its settings.
_LOGGING = "".join(
    f"org.slf4j.simpleLogger.{line}\n"
    for line in """
    showThreadName=false showLogName=false logFile=System.out cacheOutputStream=true levelInBrackets=true
    warnLevelString=WARNING
    """.split()
)


def _sdkman(name: str) -> str:
    return f"{place('SDKMAN_DIR', '~/.sdkman')}/candidates/{name}"


def _jdk(search: Search) -> str | None:
    stores = (_sdkman("java"), f"{place('JENV_ROOT', '~/.jenv')}/versions", f"{home()}/.jdks", "/usr/lib/jvm")
    language = managers.Language(
        programs=("java",),
        names=("java",),
        cached_as="Java_*",
        stores=tuple((folder, "") for folder in stores),
        pins=((".java-version", ""), (".sdkmanrc", r"^java=(\S+)")),
    )
    chosen = (f"{place('JAVA_HOME', '/nowhere')}/bin/java", f"{_sdkman('java')}/current/bin/java")
    for program in managers.candidates(language, search, chosen):
        if prefixes.matching(prefix := prefixes.of(program), "lib/modules", "lib/rt.jar", "jre/lib/rt.jar"):
            # Java 8 keeps the java that is on PATH in a folder of the JDK.
            return prefix.removesuffix("/jre")
    return None


def _build_tool(search: Search, program: str, name: str, landmark: str) -> str | None:
    language = managers.Language((program,), (name,), name, ((_sdkman(name), ""),), ((".sdkmanrc", rf"^{name}=(\S+)"),))
    chosen = (f"{place(f'{name.upper()}_HOME', '/nowhere')}/bin/{program}", f"{_sdkman(name)}/current/bin/{program}")
    found = map(prefixes.of, managers.candidates(language, search, chosen))
    return next((prefix for prefix in found if prefixes.matching(prefix, landmark)), None)


def _repository(search: Search) -> tuple[str, list[str]]:
    if store := search.own_store(".m2/repository"):
        return store, []
    settings = re.sub(r"(?s)<!--.*?-->", "", text_of(f"{home()}/.m2/settings.xml"))
    named = re.search(r"-Dmaven\.repo\.local=(/\S+)", os.environ.get("MAVEN_OPTS", "")) or re.search(
        r"<localRepository>\s*(/.*?)\s*</localRepository>", settings.replace("${user.home}", home())
    )
    # Not one that is ~/.m2 itself.
    folder = named[1] if named and not os.path.exists(f"{named[1]}/settings.xml") else f"{home()}/.m2/repository"
    read = search.operators(folder)
    return folder if read else f"{search.cache}/m2" if search.profile.cache else "${user.home}/m2", read


def _maven(search: Search) -> Toolchain:
    prefix = _build_tool(search, "mvn", "maven", "bin/m2.conf")
    repository, read = _repository(search)
    settings = f"<localRepository>{html.escape(repository)}</localRepository>"
    if prefix:
        read += prefixes.installation(prefix, search, (), ("boot",))
        read += prefixes.parts(f"{prefix}/conf", search, "m2.conf")
    user = place("MAVEN_USER_HOME", "~/.m2")
    for wrapped in search.operators(*prefixes.matching(user, "wrapper/dists/*/*", "wrapper/dists/*/*/*")):
        read += prefixes.parts(wrapped, search, "bin", "boot", "lib", "*.zip")
    entries = {"settings.xml": f"<settings>{settings}</settings>\n", "logging/simplelogger.properties": _LOGGING}
    folder = support.furnish(search, {name: os.fsencode(text) for name, text in entries.items()})
    return Toolchain(
        bins=(f"{prefix}/bin",) if prefix else (),
        read=tuple(read),
        env={"MAVEN_USER_HOME": user, "MAVEN_ARGS": "" if search.profile.hosts else "--offline"},
        leading={"MAVEN_OPTS": f"-Dmaven.conf={folder} {_ANY_ORIGIN}"},
        support=folder,
    )


def _gradle(search: Search) -> Toolchain:
    prefix = _build_tool(search, "gradle", "gradle", "lib/gradle-launcher*.jar")
    user = place("GRADLE_USER_HOME", "~/.gradle")
    read = search.operators(f"{user}/caches/modules-2")
    env = {"GRADLE_USER_HOME": f"{CACHE}/gradle"} | ({"GRADLE_RO_DEP_CACHE": f"{user}/caches"} if read else {})
    # Not init.d, whose scripts can name a repository's password.
    read += prefixes.installation(prefix, search, ()) if prefix else []
    return Toolchain(bins=(f"{prefix}/bin",) if prefix else (), read=tuple(read), env=env)


def find(search: Search) -> Toolchain:
    if not (jdk := _jdk(search)):
        return Toolchain()
    read = prefixes.installation(jdk, search, (), _JDK_PARTS)
    for folder in prefixes.matching("/etc", "java*", "java/*/*/conf", "java/*/*/lib"):
        read += prefixes.parts(folder, search, *_ETC_PARTS)
    maven, gradle = _maven(search), _gradle(search)
    return Toolchain(
        bins=(f"{jdk}/bin", *maven.bins, *gradle.bins),
        read=(*read, *maven.read, *gradle.read),
        env={"JAVA_HOME": jdk, **maven.env, **gradle.env},
        leading={"JAVA_TOOL_OPTIONS": _OPTIONS, **maven.leading},
        support=maven.support,
    )
