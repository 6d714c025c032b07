"""What the operator's environment says about the network, and what a jail's environment says of its proxy."""

import hashlib
import os
import re

from jailbind.errors import JailUnavailable
from jailbind.fs.locations import package_dir
from jailbind.jail import places
from jailbind.jail.facts import Supply
from jailbind.jail.spec import Credential, Profile
from jailbind.proxy.order import Secret

_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
# Each of the first takes the place of the system's bundle. Node's adds to it.
_REPLACING = "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"
_ADDING = "NODE_EXTRA_CA_CERTS"
# In pip and requests these overrule even a bundle that the program names itself, so they are set only at need.
_OVERRULING = _REPLACING[1:]
_READERS = (
    *("SSL_CERT_FILE", _ADDING, "GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT"),
    *("HTTPLIB2_CA_CERTS", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", "CONDA_SSL_VERIFY", "YARN_HTTPS_CA_FILE_PATH"),
)
_UPSTREAM = "https_proxy", "http_proxy", "no_proxy"
NETWORK_VARIABLES = (*_UPSTREAM, *map(str.upper, _UPSTREAM), *_REPLACING, _ADDING)
BUNDLE, JAVA_STORE = "authorities.pem", "authorities.jks"
_FITS_A_HEADER = re.compile(r"[!-~]([ -~]*[!-~])?").fullmatch
_LONGEST_SECRET = 16_000


def placeholder(credential: Credential) -> str:
    """The same in every call, so that the plan is. Of one length, so that none is the start of another."""
    return f"jailbind-placeholder-{hashlib.sha256(credential.name.encode()).hexdigest()[:12]}"


def secret_of(credential: Credential) -> Secret:
    # A value that was read from a file often ends in a line break.
    value = os.environ.get(credential.env, "").strip()
    if not _FITS_A_HEADER(value) or len(value) > _LONGEST_SECRET:
        problem = "holds what no HTTP header can" if value else "is not set"
        raise JailUnavailable(f"the credential {credential.name} is read from ${credential.env}, which {problem}")
    limits = credential.methods, credential.paths, tuple(name.lower() for name in credential.headers)
    return Secret(credential.name, placeholder(credential).encode(), value.encode(), credential.hosts, *limits)


def _either_case(name: str) -> str:
    return os.environ.get(name) or os.environ.get(name.upper(), "")


def upstream() -> tuple[str, str, str]:
    """The operator's proxies for tunnels and for plain HTTP, and the hosts that need neither."""
    from jailbind.proxy.upstream import parse_upstream

    urls = {name: _either_case(name) for name in ("https_proxy", "http_proxy")}
    for name, url in urls.items():
        try:
            if url:
                parse_upstream(url)
        except ValueError as error:
            raise JailUnavailable(f"${name} {error}") from None
    return urls["https_proxy"], urls["http_proxy"], _either_case("no_proxy")


def has_own_authorities(profile: Profile) -> bool:
    """Whether the jail is given a bundle, in place of the system's."""
    return bool(profile.credentials) or any(os.environ.get(name) for name in (*_REPLACING, _ADDING))


def authority_files() -> tuple[tuple[str, int], ...]:
    """The files of the authorities that the operator trusts, each with its time of change."""
    named = {name: path for name in (*_REPLACING, _ADDING) if (path := os.environ.get(name))}
    for name, path in named.items():
        if not os.path.isfile(path):
            raise JailUnavailable(f"${name} names {path}, which is not a file")
    system = [] if named.keys() - {_ADDING} else [*filter(os.path.isfile, _SYSTEM_BUNDLES)][:1]
    paths = dict.fromkeys(map(os.path.realpath, (*system, *named.values())))
    return tuple((path, os.stat(path).st_ctime_ns) for path in paths)


def supply(profile: Profile) -> Supply:
    """For a profile with `hosts`. The warden fills in the places, whose values are new for each call."""
    env: dict[str, places.Text] = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), "{proxy}")
    # The JVM reads none of those, and by default goes around a proxy for localhost, where a listed host may be.
    java = "-Dhttp.nonProxyHosts="
    java += "".join(
        f" -D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={{proxy_port}}" for scheme in ("http", "https")
    )
    # Maven 3.9 and later ignore the JVM's settings unless they are told otherwise.
    java += " -Daether.connector.http.useSystemProperties=true -Daether.transport.apache.useSystemProperties=true"
    if has_own_authorities(profile):
        system = {*map(os.path.realpath, _SYSTEM_BUNDLES)}
        is_new = profile.credentials or any(path not in system for path, _ in authority_files())
        env |= dict.fromkeys((*_READERS, *(_OVERRULING if is_new else ())), f"{{authorities}}/{BUNDLE}")
        java += f' -Djavax.net.ssl.trustStore="{{authorities}}/{JAVA_STORE}"'
    if "node" in profile.toolchains:
        env["NODE_USE_ENV_PROXY"] = "1"
    env |= {credential.env: placeholder(credential) for credential in profile.credentials}
    shim = os.path.realpath(os.path.join(package_dir(), "proxy", "fetch.cjs"))
    quoted = re.sub(r'["\\]', r"\\\g<0>", shim)
    names = "proxy", "proxy_port", "authorities"
    return Supply(
        support=(shim,),
        env={name: places.parse(str(text), names) for name, text in env.items()},
        leading={"JAVA_TOOL_OPTIONS": places.parse(java, names), "NODE_OPTIONS": f'--require "{quoted}"'},
    )
