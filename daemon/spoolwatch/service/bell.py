"""What the service sleeps on. File events are read by the sleeper itself, which spares a change of threads."""

import os
import select
import time
import weakref
from collections.abc import Callable


class Bell:
    """Any thread, and a signal handler, may `ring`. The rest is for the service's own thread."""

    def __init__(self) -> None:
        self._rings = os.eventfd(0, os.EFD_CLOEXEC)
        weakref.finalize(self, os.close, self._rings)  # a handler or a thread may ring for as long as it has the bell
        self._poller = select.poll()
        self._readers: dict[int, Callable[[], None]] = {}
        self._has_rung = False
        self.listen(self._rings, self._clear)

    def listen(self, descriptor: int, reader: Callable[[], None]) -> None:
        """The reader is called when there is something to read, and rings if that is worth waking for."""
        self._readers[descriptor] = reader
        self._poller.register(descriptor, select.POLLIN)

    def forget(self, descriptor: int) -> None:
        self._poller.unregister(descriptor)
        del self._readers[descriptor]

    def ring(self) -> None:
        self._has_rung = True
        os.eventfd_write(self._rings, 1)

    def has_rung(self) -> bool:
        """Since the last `wait`."""
        self._read(0.0)
        return self._has_rung

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self._read(0.0 if self._has_rung else seconds)
        while not self._has_rung and (left := deadline - time.monotonic()) > 0:
            self._read(left)
        self._has_rung = False

    def _read(self, seconds: float) -> None:
        for descriptor, _ in self._poller.poll(1000 * seconds):
            self._readers[descriptor]()

    def _clear(self) -> None:
        os.eventfd_read(self._rings)
