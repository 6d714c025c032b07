"""Which of a profile's syscalls each kind of audit has the warden look at. None of this grants anything."""

from collections.abc import Set

from jailbind.jail.spec import Profile, Trace


def full_trace(profile: Profile) -> Trace:
    """Every granted syscall is counted, and every path is judged."""
    return Trace(syscalls=profile.syscalls, options=frozenset({"counts", "paths", "denied-paths"}))


def denial_trace(profile: Profile) -> Trace:
    """Only the calls that Landlock can deny, so that the run is as near to a plain one as it can be."""
    from jailbind.warden.broker.paths import CALLS

    return Trace(syscalls=profile.syscalls.intersection(CALLS), options=frozenset({"denied-paths"}))


def drift_trace(profile: Profile, known: Set[str]) -> Trace:
    """Only the calls that are not `known`. The rest stay in the kernel."""
    return Trace(syscalls=profile.syscalls.difference(known))
