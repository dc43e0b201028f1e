"""A lock on an object store: a file that names its holder, who must keep renewing it.

The file is only ever written on the condition that it has not changed since it was read, so one process wins each race.
"""

import tempfile
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from starvault.engines.spark.store import Content, Locked, Store, this_process
from starvault.errors import EngineError

SECONDS = 30.0  # without a renewal, by the store's clock, after which the lease may be taken over
RENEWALS = 6  # within that time


class _Holder(msgspec.Struct):
    token: uuid.UUID | None = None  # None once it is released
    process: str = "another process"
    renewals: int = 0  # makes each version of the file differ from the one before


def taken_over(store: Store) -> EngineError:
    return EngineError(
        f"Another command took over the lock of {store.shown()}, as this one did not renew it for {SECONDS:g} s."
        " This one has stopped, and what it had not committed is undone. Run it again."
    )


class Lease:
    def __init__(self, store: Store, path: str, timeout: float) -> None:
        self._store, self._path, self._token = store, path, uuid.uuid4()
        self._released = threading.Event()
        self._alive = FileLock(_sign_of_life(self._token), thread_local=False)
        self._alive.acquire()
        try:
            self._acquire(time.monotonic() + timeout)
        except BaseException:
            self._end_sign_of_life()
            raise
        self._renewing = threading.Thread(target=self._keep_renewing, daemon=True)
        self._renewing.start()

    def _acquire(self, deadline: float) -> None:
        while True:
            holder, file = self._read()
            is_free = not file or not holder.token or file.age > SECONDS or _was_killed_here(holder.token)
            if is_free and self._write(_Holder(self._token, this_process()), file):
                if holder.token:
                    with suppress(OSError):
                        _sign_of_life(holder.token).unlink()
                return
            if (left := deadline - time.monotonic()) <= 0:
                raise Locked(f"{holder.process}, whose lock ends {SECONDS:g} s after a kill")
            time.sleep(min(left, 0.5))

    def _read(self) -> tuple[_Holder, Content | None]:
        file = self._store.read(self._path)
        try:
            return msgspec.json.decode(file.data, type=_Holder) if file else _Holder(), file
        except msgspec.DecodeError:  # such as the empty lock file of a warehouse that was copied from a folder
            return _Holder(), file

    def _write(self, holder: _Holder, over: Content | None) -> bool:
        return self._store.write(self._path, msgspec.json.encode(holder), over.tag if over else None)

    def _keep_renewing(self) -> None:
        while not self._released.wait(SECONDS / RENEWALS):
            with suppress(EngineError):  # the store may answer next time
                holder, file = self._read()
                if holder.token != self._token:
                    return
                holder.renewals += 1
                self._write(holder, file)

    def check(self) -> None:
        if self._read()[0].token != self._token:
            raise taken_over(self._store)

    def release(self) -> None:
        self._released.set()
        self._renewing.join()
        try:
            holder, file = self._read()
            if holder.token == self._token:
                self._write(_Holder(), file)
        except EngineError:
            self._alive.release()
            _sign_of_life(self._token).touch()  # the next command on this machine need not wait
        else:
            self._end_sign_of_life()

    def _end_sign_of_life(self) -> None:
        self._alive.release()
        _sign_of_life(self._token).unlink(missing_ok=True)


def _sign_of_life(token: uuid.UUID) -> Path:
    """A file that the holder locks on its own machine, where a kill therefore shows at once."""
    return Path(tempfile.gettempdir(), f"starvault-lease-{token.hex}")


def _was_killed_here(token: uuid.UUID) -> bool:
    with suppress(Timeout, OSError):
        if (file := _sign_of_life(token)).exists():
            with FileLock(file, timeout=0):
                return True
    return False
