"""`doctor`'s trials of services, of the tools that they serve, and of credentials."""

import dataclasses
from collections.abc import Iterator, Sequence

from jailbind.binder import Binder
from jailbind.cli.doctor.host import Finding
from jailbind.errors import Refusal, ServiceUnavailable
from jailbind.policy.model import Service, Tool


def _unwritable(service: Service) -> Service:
    profile = dataclasses.replace(service.profile, read=(*service.profile.read, *service.profile.write), write=())
    return dataclasses.replace(service, confinement=dataclasses.replace(service.confinement, profile=profile))


def _service(binder: Binder, service: Service, tools: Sequence[Tool], is_exact: bool) -> Iterator[Finding]:
    from jailbind.services import schemas

    check = f"service {service.name}"
    try:
        with binder.service(service.name) as running:
            listing = running.listing
    except Refusal as refusal:
        detail = " | ".join(refusal.explained() if isinstance(refusal, ServiceUnavailable) else [refusal.detail])
        if is_exact:
            yield Finding("fail", check, detail, "correct its argv, or grant in its profile what it needs")
        else:
            yield Finding("warn", check, detail, "doctor withholds write grants, so it may still work in a real call")
        return
    ready = f"lists {len(listing)} tools" if service.protocol else f"listens on port {service.port}"
    yield Finding("ok", check, f"{ready}, under {service.profile.name}")
    for tool in tools:
        if tool.remote and tool.remote.service == service.name:
            if found := schemas.differences(tool, listing):
                detail = f"the server's {tool.remote.name} has changed, so calls are refused: {'; '.join(found)}"
                remedy = (
                    f"run `jailbind wrap {service.name}` again, read the tool's new table, and put it in the policy"
                )
                yield Finding("fail", f"tool {tool.intent}", detail, remedy)
            else:
                yield Finding("ok", f"tool {tool.intent}", f"{tool.remote.name} of the service {service.name}")


def tried(binder: Binder, tools: Sequence[Tool]) -> Iterator[Finding]:
    """Starts each service of the binder's policy, and calls no tool."""
    services = binder.policy.services
    binder.policy = dataclasses.replace(binder.policy, services=tuple(map(_unwritable, services)))
    writers = {service.name for service in services if service.profile.write}
    for service in services:
        yield from _service(binder, service, tools, is_exact=writers.isdisjoint((service.name, *service.uses)))


def credentials(binder: Binder) -> Iterator[Finding]:
    policy = binder.policy
    profiles = (*policy.profiles, *(tool.profile for tool in policy.tools), *(each.profile for each in policy.services))
    for credential in dict.fromkeys(held for profile in profiles for held in profile.credentials):
        from jailbind.planning.egress.settings import secret_of

        try:
            secret_of(credential)
        except Refusal as refusal:
            remedy = f"set {credential.env} where jailbind runs"
            yield Finding("fail", f"credential {credential.name}", refusal.detail, remedy)
        else:
            yield Finding(
                "ok", f"credential {credential.name}", f"${credential.env}, for {', '.join(credential.hosts)}"
            )
