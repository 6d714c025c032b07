"""Pins on disk, among jailbind's state, which no tool can read or change.

A pin is a file, named for its digest and its state, whose mtime is when it expires. Whoever renames it has it,
so of two processes that race for a pin exactly one wins.
"""

import dataclasses
import os
import time
from collections.abc import Iterator
from contextlib import suppress

from jailbind.approvals.pin import Pin
from jailbind.errors import JailbindError
from jailbind.fs.change import Change
from jailbind.fs.files import replace_file
from jailbind.fs.locations import private_dir, state_dir

# A model can ask without end. The oldest requests make way.
_MOST_WAITING, _MOST_BYTES = 200, 512 << 20
_LIVE = ("waiting", "approved")


class Pins:
    def __init__(self) -> None:
        self._state = state_dir()
        self._folder = os.path.join(self._state, "pins")

    def _path(self, pin: Pin, state: str) -> str:
        return os.path.join(self._folder, f"{pin.subject}-{pin.digest}.{state}")

    def _files(self, state: str, prefix: str = "") -> list[str]:
        """Those that have not expired, the first to expire first. The others are removed."""
        found = []
        with suppress(FileNotFoundError):
            for entry in os.scandir(self._folder):
                with suppress(FileNotFoundError):
                    if (expires := entry.stat().st_mtime) <= time.time() and not entry.name.endswith(".partial"):
                        os.unlink(entry.path)
                    elif entry.name.startswith(prefix) and entry.name.endswith(f".{state}"):
                        found.append((expires, entry.path))
        return [path for _, path in sorted(found)]

    def _read(self, paths: list[str], state: str) -> Iterator[Pin]:
        for path in paths:
            with suppress(FileNotFoundError, ValueError), open(path, "rb") as file:
                pin = Pin.from_json(file.read())
                if self._path(pin, state) == path:
                    yield dataclasses.replace(pin, expires=os.fstat(file.fileno()).st_mtime)

    def _is_live(self, pin: Pin, state: str) -> bool:
        try:
            return os.stat(self._path(pin, state)).st_mtime > time.time()
        except (FileNotFoundError, NotADirectoryError):
            return False

    def request(self, pin: Pin) -> None:
        """Leave a pin for a person to look at. It permits nothing."""
        record = pin.to_json()
        count, size = 1, len(record)
        for path in reversed(self._files("waiting")):
            with suppress(FileNotFoundError):
                count, size = count + 1, size + os.path.getsize(path)
                if count > _MOST_WAITING or size > _MOST_BYTES:
                    os.unlink(path)
        private_dir(self._state, "pins")
        replace_file(self._path(pin, "waiting"), record, mtime=time.time() + pin.lifetime)

    def waiting(self) -> list[Pin]:
        return list(self._read(self._files("waiting"), "waiting"))

    def _live(self, subject: str = "") -> Iterator[Pin]:
        return (pin for state in _LIVE for pin in self._read(self._files(state, subject), state))

    def latest(self, count: int, most_bytes: int) -> Iterator[Pin]:
        """The small ones among the last so many that wait, and among the last so many that were approved."""
        for state in _LIVE:
            for path in self._files(state)[-count:]:
                with suppress(FileNotFoundError):
                    yield from self._read([path] * (os.path.getsize(path) <= most_bytes), state)

    def replace(self, pin: Pin, changes: tuple[Change, ...]) -> None:
        """A pin for these changes takes its place, its state and its time."""
        later = dataclasses.replace(pin, changes=changes, formerly=[*pin.formerly, pin.digest])
        for state in _LIVE if changes != pin.changes else ():
            with suppress(FileNotFoundError):
                # Whoever removes it has it, so it cannot be both used and replaced.
                os.unlink(self._path(pin, state))
                replace_file(self._path(later, state), later.to_json(), mtime=pin.expires)

    def find(self, pin_id: str) -> Pin:
        """The one pin, waiting or approved, that has this id."""
        for state in _LIVE:
            paths = [path for path in self._files(state) if path.rpartition("-")[2][:12] == pin_id]
            if len(found := list(self._read(paths, state))) == 1:
                return found[0]
        if len(found := [pin for pin in self._live() if pin_id in (old[:12] for old in pin.formerly)]) == 1:
            return found[0]
        raise JailbindError(
            f"no pin {pin_id} waits: it was used, refused or has expired. `jailbind approve` lists them"
        )

    def approve(self, pin: Pin) -> None:
        """Call this only for a person who has seen this very pin."""
        if not any(self._is_live(pin, state) for state in _LIVE):
            pin = next((later for later in self._live(pin.subject) if pin.digest in later.formerly), pin)
        try:
            if self._is_live(pin, "waiting"):
                os.utime(self._path(pin, "waiting"), (time.time() + pin.lifetime,) * 2)
                os.rename(self._path(pin, "waiting"), self._path(pin, "approved"))
                return
        except FileNotFoundError:
            pass
        if not self.is_approved(pin):
            raise JailbindError(f"pin {pin.id} no longer waits")

    def deny(self, pin: Pin) -> None:
        for state in _LIVE:
            with suppress(FileNotFoundError):
                os.unlink(self._path(pin, state))

    def is_approved(self, pin: Pin) -> bool:
        return self._is_live(pin, "approved")

    def approved(self, subject: str) -> list[Pin]:
        return list(self._read(self._files("approved", subject), "approved"))

    def claim(self, pin: Pin) -> str | None:
        """Take the pin for one call, and return a token for `release`. None if another has, or if it has expired."""
        token = self._path(pin, f"{os.urandom(6).hex()}.claimed")
        with suppress(FileNotFoundError):
            if self.is_approved(pin):
                os.rename(self._path(pin, "approved"), token)
                return token
        return None

    def release(self, pin: Pin, token: str, used: bool) -> None:
        """An approval that came to nothing stands. A rename gives it back even on a full disk."""
        with suppress(FileNotFoundError):
            if used:
                os.unlink(token)
            else:
                os.rename(token, self._path(pin, "approved"))
